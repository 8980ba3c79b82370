// Trains and predicts with named fields. A folder holds a file of doubles for each: its axes' count, its shape, its
// values.
//   train              run job.yaml with the folders train and test as FieldSources, and print the fields asked for
//   train-unnamed      run it with a DataSource
//   predict            predict the folder new into the folder predicted, then ask again from many threads
//   predict-unnamed    give the first input to predict()
#include <tutti/tutti.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <set>
#include <thread>
#include <tuple>

#include "tests/library/check.h"

namespace {

struct Array {
  std::int64_t rows = 0;
  std::vector<std::int64_t> sample_shape;
  std::vector<double> values;

  [[nodiscard]] std::span<const double> slice(std::int64_t first, std::int64_t count) const {
    const std::int64_t length = std::ssize(values) / rows;
    return std::span(values).subspan(first * length, count * length);
  }
};
using Arrays = std::map<std::string, Array>;

Arrays read_arrays(const char* folder) {
  Arrays arrays;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder)) {
    std::vector<double> numbers;
    std::ifstream file(path, std::ios::binary);
    for (double number = 0; file.read(reinterpret_cast<char*>(&number), sizeof number);) numbers.push_back(number);
    const auto shape = numbers.begin() + 1;
    const auto values = shape + std::lround(numbers.at(0));
    arrays[path.filename()] = {std::lround(*shape), {shape + 1, values}, {values, numbers.end()}};
  }
  return arrays;
}

class Table : public tutti::FieldSource {
 public:
  explicit Table(const char* folder) : arrays_(read_arrays(folder)) {}

  [[nodiscard]] std::int64_t size() const override { return arrays_.begin()->second.rows; }
  [[nodiscard]] std::vector<std::int64_t> shape_of(const std::string& field) const override {
    return arrays_.at(field).sample_shape;
  }

  void read_fields(std::int64_t /*epoch*/, std::span<const std::int64_t> rows, const Fields& fields) override {
    for (const auto& [name, values] : fields) {
      asked.insert(name);
      const Array& array = arrays_.at(name);
      check(values.size() == rows.size() * array.slice(0, 1).size(), "each field has room for the rows");
      auto next = values.begin();
      for (const std::int64_t row : rows) next = std::ranges::copy(array.slice(row, 1), next).out;
    }
  }

  std::set<std::string> asked;

 private:
  Arrays arrays_;
};

struct Zeros : tutti::DataSource {
  [[nodiscard]] std::int64_t size() const override { return 8; }
  [[nodiscard]] std::vector<std::int64_t> input_shape() const override { return {2}; }
  [[nodiscard]] std::vector<std::int64_t> target_shape() const override { return {}; }
  void read(std::int64_t /*epoch*/, std::span<const std::int64_t> /*rows*/, std::span<double> inputs,
            std::span<double> targets) override {
    std::ranges::fill(inputs, 0);
    std::ranges::fill(targets, 0);
  }
};

void train() {
  Table training("train");
  Table validation("test");
  const tutti::TrainingResult result = tutti::train("job.yaml", {.train = &training, .validation = &validation});
  check(result.finished, "the run finishes");
  check(training.asked == validation.asked, "both sources are asked for the same fields");
  if (result.rank > 0) return;
  for (const std::string& name : training.asked) std::printf("field: %s\n", name.c_str());
}

void print_ports(const char* role, const std::vector<tutti::Predictor::Port>& ports) {
  for (const tutti::Predictor::Port& port : ports) {
    std::printf("%s: %s", role, port.name.c_str());
    for (const std::int64_t extent : port.shape) std::printf(" %ld", extent);
    for (const std::string& name : port.class_names) std::printf(" %s", name.c_str());
    std::puts("");
  }
}

// Whole numbers go as integers, and the others as `Real`.
template <class Real>
void ask_again(const tutti::Predictor& predictor, const Arrays& inputs, const Arrays& outputs, std::int64_t first,
               std::int64_t count) {
  std::map<std::string, std::vector<Real>> reals;
  std::map<std::string, std::vector<std::int64_t>> ids;
  std::map<std::string, tutti::Predictor::Values> values;
  for (const auto& [name, array] : inputs) {
    const std::span part = array.slice(first, count);
    if (std::ranges::all_of(array.values, [](double value) { return value == std::floor(value); })) {
      values[name] = ids[name] = {part.begin(), part.end()};
    } else {
      values[name] = reals[name] = {part.begin(), part.end()};
    }
  }
  const auto results = predictor.predict_fields(values);
  check(results.size() == outputs.size(), "each call gives every output");
  const auto is_close = [](double a, double b) { return std::abs(a - b) <= 1e-4 * (1 + std::abs(b)); };
  for (const auto& [name, array] : outputs) {
    check(std::ranges::equal(results.at(name), array.slice(first, count), is_close),
          "a caller gets the predictions of its own samples");
  }
}

void many_callers(const tutti::Predictor& predictor, const Arrays& inputs, const Arrays& outputs) {
  constexpr std::int64_t kTurns = 30;
  const std::int64_t rows = inputs.begin()->second.rows;
  std::vector<std::jthread> callers(6);
  for (std::int64_t index = 0; std::jthread & caller : callers) {
    caller = std::jthread([&, own = index++] {
      for (std::int64_t turn = 0; turn < kTurns; ++turn) {
        const std::int64_t first = (turn * 7 + own) % rows;
        const std::int64_t count = std::min(rows - first, own < 3 ? 1 : turn % 12);
        (own % 2 == 0 ? ask_again<float> : ask_again<double>)(predictor, inputs, outputs, first, count);
      }
    });
  }
}

void predict() {
  const tutti::Predictor predictor("out", {.replicas = 2, .threads = 1, .max_batch = 5});
  print_ports("input", predictor.inputs());
  print_ports("output", predictor.outputs());
  const Arrays inputs = read_arrays("new");
  std::map<std::string, tutti::Predictor::Values> values;
  for (const auto& [name, array] : inputs) values[name] = array.values;
  std::filesystem::create_directory("predicted");
  Arrays outputs;
  for (const auto& [name, result] : predictor.predict_fields(values)) {
    std::ofstream("predicted/" + name, std::ios::binary)
        .write(reinterpret_cast<const char*>(result.data()), std::ssize(std::as_bytes(std::span(result))));
    outputs[name] = {inputs.begin()->second.rows, {}, result};
  }
  many_callers(predictor, inputs, outputs);
}

void run(const std::string& step) {
  if (step == "train") {
    train();
  } else if (step == "train-unnamed") {
    Zeros source;
    tutti::train("job.yaml", {.train = &source});
  } else if (step == "predict") {
    predict();
  } else {
    check(step == "predict-unnamed", "the step is known");
    const tutti::Predictor predictor("out");
    std::ignore = predictor.predict(read_arrays("new").at(predictor.inputs().front().name).values);
  }
}

}  // namespace

int main(int argc, char** argv) {
  check(argc == 2, "there is one step");
  try {
    run(argv[1]);
  } catch (const tutti::Error& error) {
    std::fprintf(stderr, "tutti: error: %s\n", error.what());
    return error.kind() == tutti::Error::Kind::bad_input ? 2 : 1;
  }
}
