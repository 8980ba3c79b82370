#include <doctest/doctest.h>
#include <fmt/core.h>

#include <cmath>

#include "runtime/comm/solo_communicator.h"
#include "runtime/cpu/cpu_device.h"
#include "tests/cuda/shim_device.h"
#include "tests/support/rig.h"

namespace tutti::test {
namespace {

// An op that is whatever kernel the test makes.
struct Probe : Op {
  std::function<KernelPointer(const cuda::KernelRequest&)> make;

  explicit Probe(decltype(make) make) : make(std::move(make)) {}
  [[nodiscard]] std::string_view name() const override { return "probe"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override {
    return {{given.has_input(0) ? given.input(0) : absent()}, {given.output(0)}};
  }
};

class ProbeDevice : public ShimDevice {
 public:
  using ShimDevice::ShimDevice;

  std::unique_ptr<Kernel> prepare(const Graph& graph, const Node& node) override {
    return node.as<Probe>()->make(request(graph, node));
  }
};

void for_each_matrix(const std::function<void(Rig&, Random&, DType, std::int64_t, std::int64_t)>& body) {
  SoloCommunicator communicator;
  for (int seed = 0; seed < 36; ++seed) {
    ProbeDevice device(cpu::make_device(communicator, {"", 1, {}}), seed);
    Random random(seed);
    const std::int64_t rows = random.pick({0, 1, 7, 130, 1100});
    const std::int64_t channels = random.pick({1, 3, 8, 24, 37, 136});
    for (const DType dtype : {DType::f32, DType::f64, DType::bf16}) {
      INFO(fmt::format("seed {}, {} by {} in {}", seed, rows, channels, to_string(dtype)));
      Rig rig(device, dtype);
      body(rig, random, dtype, rows, channels);
    }
  }
}

TEST_SUITE_BEGIN("cuda bias");

TEST_CASE("bias and ReLU are each optional, and NaN passes through") {
  for_each_matrix([](Rig& rig, Random& random, DType dtype, std::int64_t rows, std::int64_t channels) {
    const bool has_bias = random.coin();
    const bool relu = random.coin();
    const Values bias = has_bias ? rounded_to_bf16(random.values(channels)) : Values(channels);
    Values values = rounded_to_bf16(random.values(rows * channels));
    if (rows > 0) values.back() = std::nan("");
    const TensorId y = rig.input(rig.type({rows, channels}), values);
    const auto make = [=](const cuda::KernelRequest& r) { return cuda::bias_and_relu(r, rows, channels, relu); };
    rig.graph().add_node(make_op<Probe>(make), {has_bias ? rig.input(rig.type({channels}), bias) : kNoTensor}, {y});
    rig.run();
    for (std::int64_t i = 0; i < rows * channels; ++i) {
      values[i] += bias[i % channels];
      if (relu && values[i] < 0) values[i] = 0;
    }
    check_close("output", rig.read(y), values, tolerance_of(dtype));
  });
}

TEST_CASE("column sums overwrite or add") {
  for_each_matrix([](Rig& rig, Random& random, DType dtype, std::int64_t rows, std::int64_t channels) {
    const bool accumulate = random.coin();
    const Values matrix = rounded_to_bf16(random.values(rows * channels));
    Values expected = accumulate ? rounded_to_bf16(random.values(channels)) : Values(channels);
    const TensorId sums = accumulate ? rig.input(rig.type({channels}), expected) : rig.result(rig.type({channels}));
    const auto make = [=](const cuda::KernelRequest& r) { return cuda::column_sums(r, rows, channels, accumulate); };
    rig.graph().add_node(make_op<Probe>(make), {rig.input(rig.type({rows, channels}), matrix)}, {sums});
    rig.run();
    for (std::int64_t i = 0; i < rows * channels; ++i) expected[i % channels] += matrix[i];
    check_close("sums", rig.read(sums), expected, tolerance_of(dtype));
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
