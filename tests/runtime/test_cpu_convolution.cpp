#include <doctest/doctest.h>

#include "runtime/cpu/kernels/convolution.h"
#include "runtime/ops/convolution.h"
#include "tests/runtime/op_cases.h"
#include "tests/support/devices.h"
#include "tests/support/forwarding_device.h"

namespace tutti::test {
namespace {

using cpu::ConvolutionProblem;
using Pass = ConvolutionProblem::Pass;

ConvolutionProblem problem_of(const Graph& graph, const Node& node, const ops::ConvolutionPass& op) {
  const Shape& first = graph.shape(node.inputs[0]);
  const Shape& second = graph.shape(node.inputs[1]);
  const Shape& result = graph.shape(node.outputs[0]);
  if (const auto* forward = node.as<ops::Convolution>()) {
    const bool bias = node.inputs[2] != kNoTensor;
    return {Pass::forward, first, second, result, op.window, op.groups, bias, forward->relu, node.accumulates};
  }
  if (node.as<ops::ConvolutionInputGradient>() != nullptr) {
    return {Pass::input_gradient, result, second, first, op.window, op.groups, false, false, node.accumulates};
  }
  const bool bias = node.outputs[1] != kNoTensor;
  return {Pass::weight_gradient, second, result, first, op.window, op.groups, bias, false, node.accumulates};
}

// The CPU, as if oneDNN turned down every convolution.
class Im2colDevice : public ForwardingDevice {
 public:
  explicit Im2colDevice(Device& cpu) : ForwardingDevice(cpu) {}

  std::unique_ptr<Kernel> prepare(const Graph& graph, const Node& node) override {
    const auto* op = node.as<ops::ConvolutionPass>();
    if (op == nullptr) return ForwardingDevice::prepare(graph, node);
    return cpu::im2col_convolution(problem_of(graph, node, *op), graph.type(node.inputs[0]).dtype);
  }
};

void check_im2col(OpCase (*make)(Random&), int seeds) {
  for_each_cpu_seed(seeds, [&](Device& cpu, Random& random) {
    Im2colDevice device(cpu);
    check_op(device, make(random), random);
  });
}

TEST_SUITE_BEGIN("cpu convolution");

TEST_CASE("im2col is right in fp32 too") {
  check_im2col(convolution_case, 18);
  check_im2col(image_convolution_case, kDeviceVariants);
  check_im2col(depthwise_convolution_case, kDeviceVariants);
  check_im2col(long_convolution_case, 2);
}

TEST_CASE("oneDNN takes all passes of common convolutions in one to three axes") {
  for (const Shape& x : {Shape{4, 16, 8, 8}, Shape{4, 16, 50}, Shape{1, 4, 8, 8, 8}}) {
    const Shape ones(x.size() - 2, 1);
    const ops::Window window{Shape(ones.size(), 3), ones, ones, ones};
    const Shape weight = concatenate({16, x[1]}, window.kernel);
    for (const Pass pass : {Pass::forward, Pass::input_gradient, Pass::weight_gradient}) {
      INFO(to_string(x), ", pass ", static_cast<int>(pass));
      const bool taken = cpu::onednn_convolution(
                             {pass, x, weight, window.output_shape(x, 16), window, 1, false, false, {}}) != nullptr;
      CHECK(taken);
    }
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
