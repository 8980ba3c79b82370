// usage: FOLDER BAD_VALUE [KEY=VALUE]...
// Predicts the doubles in samples.bin into predictions.bin. Then many threads ask again, among them one with bad input,
// and each must get the same. Prints the errors that it met.
#include <tutti/tutti.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cmath>
#include <fstream>
#include <limits>
#include <thread>
#include <tuple>

#include "tests/library/check.h"

namespace {

using Kind = tutti::Error::Kind;

struct Answers {
  std::vector<double> inputs, outputs;
  std::size_t samples = 0;

  template <class T>
  [[nodiscard]] std::vector<T> slice(std::size_t first, std::size_t count) const {
    const std::span part = std::span(inputs).subspan(inputs.size() / samples * first, inputs.size() / samples * count);
    return {part.begin(), part.end()};
  }

  template <class T>
  void ask(const tutti::Predictor& predictor, std::size_t first, std::size_t count) const {
    const std::size_t length = outputs.size() / samples;
    const auto is_close = [](double a, double b) { return std::abs(a - b) <= 1e-4 * (1 + std::abs(b)); };
    check(std::ranges::equal(predictor.predict(slice<T>(first, count)),
                             std::span(outputs).subspan(first * length, count * length), is_close),
          "a caller gets the predictions of its own samples");
  }
};

std::string refusal(const tutti::Predictor& predictor, const std::vector<double>& values) {
  try {
    std::ignore = predictor.predict(values);
  } catch (const tutti::Error& error) {
    check(error.kind() == Kind::bad_input, "the input is blamed");
    return error.what();
  }
  return "accepted";
}

void many_callers(const tutti::Predictor& predictor, const Answers& answers, double bad_value) {
  constexpr std::size_t kTurns = 30;
  const bool is_whole = std::ranges::all_of(answers.inputs, [](double value) { return value == std::floor(value); });
  std::vector<std::jthread> callers(7);
  for (std::size_t index = 0; std::jthread & caller : callers) {
    caller = std::jthread([&, own = index++] {
      for (std::size_t turn = 0; turn < kTurns; ++turn) {
        const std::size_t first = (turn * 7 + own) % answers.samples;
        const std::size_t count = std::min(answers.samples - first, own < 4 ? 1 : turn % 12);
        if (own % 2 == 0) answers.ask<float>(predictor, first, count);
        if (own % 2 == 1) answers.ask<double>(predictor, first, count);
        if (is_whole) answers.ask<std::int64_t>(predictor, first, count);
      }
    });
  }
  std::vector<double> bad = answers.slice<double>(0, 3);
  bad.back() = bad_value;
  const std::string message = refusal(predictor, bad);
  for (std::size_t turn = 0; turn < kTurns; ++turn) check(refusal(predictor, bad) == message, "errors repeat");
  bad.pop_back();
  std::printf("value: %s\nsize: %s\n", message.c_str(), refusal(predictor, bad).c_str());
}

// With room for one call, being refused proves that the other caller is inside.
void destroyed_during_a_call(const char* folder, const Answers& answers) {
  const tutti::PredictorOptions narrow{.device = "cpu", .threads = 1, .max_batch = 1, .max_waiting = 1};
  auto predictor = std::make_unique<tutti::Predictor>(folder, narrow);
  const auto is_served = [&answers, &shared = *predictor](std::size_t count) {
    try {
      answers.ask<double>(shared, 0, count);
      return true;
    } catch (const tutti::Error& error) {
      check(error.kind() == Kind::busy, "a full queue says so");
      return false;
    }
  };
  for (int attempt = 0; attempt < 100 && predictor; ++attempt) {
    std::atomic<bool> has_ended = false;
    const std::jthread caller([&] {
      while (!is_served(answers.samples)) std::this_thread::yield();
      has_ended = true;
    });
    while (predictor && !has_ended) {
      if (!is_served(1)) predictor.reset();
    }
  }
  std::puts(predictor ? "never caught during a call" : "destroyed during a call");
}

tutti::PredictorOptions read_options(std::span<char*> words) {
  tutti::PredictorOptions options{.max_batch = 5};
  for (const std::string word : words) {
    const std::string value = word.substr(word.find('=') + 1);
    if (word.starts_with("device=")) options.device = value;
    if (word.starts_with("checkpoint=")) options.checkpoint = value;
    if (word.starts_with("replicas=")) options.replicas = std::stoi(value);
    if (word.starts_with("threads=")) options.threads = std::stoi(value);
    if (word.starts_with("max_batch=")) options.max_batch = std::stoi(value);
  }
  return options;
}

}  // namespace

int main(int argc, char** argv) {
  check(argc >= 3, "there are a folder and a bad value");
  const double bad_value = std::strtod(argv[2], nullptr);
  feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
  try {
    const tutti::Predictor predictor(argv[1], read_options({argv + 3, argv + argc}));
    Answers answers;
    std::ifstream file("samples.bin", std::ios::binary);
    for (double value = 0; file.read(reinterpret_cast<char*>(&value), sizeof value);) answers.inputs.push_back(value);
    answers.samples = answers.inputs.size();
    for (const std::int64_t extent : predictor.input_shape()) answers.samples /= extent;
    answers.outputs = predictor.predict(answers.inputs);
    std::ofstream("predictions.bin", std::ios::binary)
        .write(reinterpret_cast<const char*>(answers.outputs.data()),
               std::ssize(std::as_bytes(std::span(answers.outputs))));
    for (const std::int64_t extent : predictor.output_shape()) std::printf("axis: %ld\n", extent);
    for (const std::string& name : predictor.class_names()) std::printf("class: %s\n", name.c_str());
    many_callers(predictor, answers, bad_value);
    destroyed_during_a_call(argv[1], answers);
  } catch (const tutti::Error& error) {
    std::fprintf(stderr, "tutti: error: %s\n", error.what());
    return error.kind() == Kind::bad_input ? 2 : 1;
  }
  const volatile float smallest = std::numeric_limits<float>::denorm_min();
  check(smallest * 2 > 0, "the caller's floating-point mode is as it was");
}
