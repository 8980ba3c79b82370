// Calls a predictor from some threads for a while, and prints its speed and latency as JSON. For predict.py.
#include <tutti/tutti.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <iostream>
#include <numeric>
#include <random>
#include <utility>

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

std::vector<float> random_pixels(const std::vector<std::int64_t>& shape, std::int64_t samples) {
  std::vector<float> values(std::accumulate(shape.begin(), shape.end(), samples, std::multiplies()));
  std::minstd_rand generator(std::random_device{}());
  std::ranges::generate(values, [&] { return static_cast<float>(generator() % 256); });
  return values;
}

// The seconds of each call.
std::vector<double> call_until(Clock::time_point end, const tutti::Predictor& predictor,
                               std::span<const float> values) {
  std::vector<double> times;
  for (auto begin = Clock::now(); begin < end;) {
    if (predictor.predict(values).empty()) throw std::runtime_error("a call gave no result");
    const auto now = Clock::now();
    times.push_back(Seconds(now - std::exchange(begin, now)).count());
  }
  return times;
}

void measure(const tutti::Predictor& predictor, int callers, std::int64_t samples, Seconds length) {
  const std::vector<float> values = random_pixels(predictor.input_shape(), samples);
  call_until(Clock::now() + std::chrono::milliseconds(200), predictor, values);

  const auto begin = Clock::now();
  const auto end = begin + std::chrono::duration_cast<Clock::duration>(length);
  std::vector<std::future<std::vector<double>>> threads(callers);
  for (auto& thread : threads)
    thread = std::async(std::launch::async, [&] { return call_until(end, predictor, values); });
  std::vector<double> times;
  for (auto& thread : threads) std::ranges::copy(thread.get(), std::back_inserter(times));
  const double seconds = Seconds(Clock::now() - begin).count();

  std::ranges::sort(times);
  std::cout << R"({"samples_per_second": )" << static_cast<double>(std::ssize(times) * samples) / seconds
            << R"(, "median": )" << times.at(times.size() / 2) << R"(, "p99": )" << times.at(times.size() * 99 / 100)
            << "}\n";
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> words(argv + 1, argv + argc);
    if (words.size() != 6) throw std::invalid_argument("usage: RUN REPLICAS MAX_BATCH CALLERS SAMPLES SECONDS");
    const tutti::Predictor predictor(
        words[0], {.device = "cpu", .replicas = std::stoi(words[1]), .max_batch = std::stoi(words[2])});
    measure(predictor, std::stoi(words[3]), std::stoi(words[4]), Seconds(std::stod(words[5])));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
