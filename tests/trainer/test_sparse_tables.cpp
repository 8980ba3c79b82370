#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>

#include "io/formats/hdf5/writer.h"
#include "io/formats/yaml/yaml.h"
#include "runtime/math/random.h"
#include "tests/trainer/delayed_device.h"
#include "tests/trainer/small_run.h"

namespace tutti::test {
namespace {

constexpr std::array kSyncs{"sync.every=1", "sync.every=3", "sync={average: parameters, every: 3}"};

class CountingCommunicator : public MirroredCommunicator {
 public:
  void sum(void* values, std::int64_t count, DType dtype) override {
    sent += count * size_of(dtype);
    MirroredCommunicator::sum(values, count, dtype);
  }
  void gather(std::byte* all, std::size_t bytes) override {
    sent += bytes;
    std::copy_n(all, bytes, all + bytes);
  }

  std::size_t sent = 0;
};

class SparseRun {
 public:
  SparseRun(std::int64_t rows, const char* sync) {
    const std::string path = folder_.file("ids.h5");
    io::hdf5::Writer writer(path);
    for (const auto& [name, shape, limit] : {std::tuple{"ids", Shape{30, 4}, 200U}, {"labels", Shape{30}, 2U}}) {
      std::vector<std::uint8_t> values(element_count(shape));
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::uint8_t(math::random64(1, i) % limit);
      writer.begin_dataset(name, shape, io::Element::u8);
      writer.write({0, shape[0]}, values.data());
    }
    writer.commit();
    const char* yaml = R"(
data: {input: {dataset: ids}, target: {dataset: labels}, batch_size: 8}
loss: cross_entropy
optimizer: {type: adam, lr: 0.1}
train: {epochs: 2}
)";
    const std::string model = fmt::format(
        "model=[{{embedding: {{rows: {}, width: 3, sparse: true}}}}, flatten, {{linear: {{units: 2}}}}]", rows);
    spec_ = read_run_spec(parse_yaml_value(yaml, "sparse run"), {"data.train=" + path, model, sync});
  }

  // Gives the table.
  std::vector<double> train(Communicator& communicator, Device& device) {
    Session run(spec_, communicator, device, survey_data(spec_.data));  // the partner surveys nothing
    run.prepare();
    run.train({});
    step_bytes = run.plan().bytes[Region::arena] + run.plan().gradient_bytes();
    return run.replica().fetch(run.plan().layout.state.tensors()[0]);
  }

  std::size_t step_bytes = 0;

 private:
  ScratchFolder folder_;
  RunSpec spec_;
};

TEST_CASE("neither the bytes sent nor a step's memory depend on a sparse table's size") {
  for (const char* sync : kSyncs) {
    INFO(sync);
    const auto measure = [&](std::int64_t rows) {
      CountingCommunicator communicator;
      SparseRun run(rows, sync);
      run.train(communicator, *make_cpu(communicator));
      return std::pair(communicator.sent, run.step_bytes);
    };
    const auto small = measure(200);
    CHECK(small.first > 0);
    CHECK(measure(200'000) == small);
  }
}

TEST_CASE("whatever order the events allow, a sparse table gets the same bits") {
  for (const char* sync : kSyncs) {
    SparseRun run(200, sync);
    CountingCommunicator communicator;
    const auto cpu = make_cpu(communicator);
    const std::vector<double> expected = run.train(communicator, *cpu);
    for (std::uint64_t seed = 0; seed < 8; ++seed) {
      INFO(fmt::format("{}, seed {}", sync, seed));
      DelayedDevice::Options options;
      options.shuffle_seed = seed;
      options.staged_collective = seed % 2 == 1;
      DelayedDevice device(*cpu, communicator, options);
      CHECK(run.train(communicator, device) == expected);
    }
  }
}

}  // namespace
}  // namespace tutti::test
