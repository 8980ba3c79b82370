#include "tests/trainer/small_run.h"

#include "io/formats/hdf5/writer.h"
#include "io/formats/yaml/yaml.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/math/random.h"

namespace tutti::test {
namespace {

constexpr std::int64_t kSamples = 29;

constexpr const char* kRunFile = R"(
data: {train: set later, input: {dataset: x, mean: 128, std: 64}, target: {dataset: y}, batch_size: 6, prefetch: 2}
model:
  - conv2d: {channels: 5, kernel: 3, padding: 1}
  - relu
  - max_pool2d: {kernel: 2}
  - residual: {layers: [{conv2d: {channels: 5, kernel: 3, padding: 1, bias: false}}, batch_norm]}
  - gelu
  - avg_pool2d: {kernel: 2, stride: 1}
  - flatten
  - dropout: {rate: 0.2}
  - linear: {units: 20}
  - tanh
  - linear: {units: 4}
loss: cross_entropy
optimizer: {type: sgd, lr: 0.05, momentum: 0.9, clip_norm: 2}
schedule: {type: cosine, warmup: 2}
train: {epochs: 3}
)";

void write_data(const std::string& path) {
  io::hdf5::Writer writer(path);
  const auto write = [&](const char* name, const Shape& shape, std::uint64_t limit) {
    std::vector<std::uint8_t> values(element_count(shape));
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<std::uint8_t>(math::random64(limit, i) % limit);
    writer.begin_dataset(name, shape, io::Element::u8);
    writer.write({0, kSamples}, values.data());
  };
  write("x", {kSamples, 3, 6, 8}, 256);
  write("y", {kSamples}, 4);
  writer.commit();
}

class Scores : public Listener {
 public:
  explicit Scores(std::vector<double>& scores) : scores_(scores) { scores_.reserve(1000); }
  void on_iteration(const IterationReport& report) override {
    scores_.insert(scores_.end(), {report.totals.loss, report.averaged_score.value_or(0)});
  }
  void on_validation(const ValidationReport& report) override { scores_.push_back(report.loss.value_or(0)); }
  void on_end(const EndReport& /*report*/) override {}

 private:
  std::vector<double>& scores_;
};

}  // namespace

std::unique_ptr<Device> make_cpu(Communicator& communicator, int threads) {
  return cpu::make_device(communicator, {"", threads, {}});
}

void MirroredCommunicator::sum(void* values, std::int64_t count, DType dtype) {
  with_float_type(dtype, [&]<class T>(T) {
    for (std::int64_t i = 0; i < count; ++i) static_cast<T*>(values)[i] *= 2;
  });
}

SmallRun::SmallRun(const std::vector<std::string>& overrides)
    : spec_(read_run_spec(parse_yaml_value(kRunFile, "small run"), overrides)) {
  spec_.data.train.entries.assign(spec_.data.fields.size(), {folder_.file("data.h5")});
  spec_.data.validation = spec_.data.train;
  write_data(folder_.file("data.h5"));
}

std::vector<double> SmallRun::train(Communicator& communicator, Device& device, Listeners listeners) const {
  std::vector<double> scores;
  listeners.push_back(std::make_unique<Scores>(scores));
  Session run(spec_, communicator, device, survey_data(spec_.data));  // a mirrored rank surveys nothing
  run.prepare();
  run.train(listeners);
  for (const StateTensor& tensor : run.plan().layout.state.tensors()) {
    const std::vector<double> values = run.replica().fetch(tensor);
    scores.insert(scores.begin(), values.begin(), values.end());
  }
  return scores;
}

Listeners probe(std::function<void(const IterationReport&)> call) {
  Listeners listeners;
  listeners.push_back(std::make_unique<Probe>(std::move(call)));
  return listeners;
}

}  // namespace tutti::test
