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

using Path = KernelPointer (*)(const ConvolutionProblem&, DType);

// The CPU, with one path for every convolution that it takes.
class OnePathDevice : public ForwardingDevice {
 public:
  OnePathDevice(Device& cpu, Path path) : ForwardingDevice(cpu), path_(path) {}

  std::unique_ptr<Kernel> prepare(const Graph& graph, const Node& node) override {
    const auto* op = node.as<ops::ConvolutionPass>();
    KernelPointer kernel =
        op == nullptr ? nullptr : path_(cpu::convolution_problem({graph, node}), graph.type(node.inputs[0]).dtype);
    if (!kernel) return ForwardingDevice::prepare(graph, node);
    ++taken;
    return kernel;
  }

  int taken = 0;

 private:
  Path path_;
};

void check_path(Path path, OpCase (*make)(Random&), int seeds) {
  int taken = 0;
  for_each_cpu_seed(seeds, [&](Device& cpu, Random& random) {
    OnePathDevice device(cpu, path);
    check_op(device, make(random), random);
    taken += device.taken;
  });
  CHECK(taken > 0);
}

template <KernelPointer (*kMake)(const ConvolutionProblem&)>
KernelPointer weight_gradient_by(const ConvolutionProblem& problem, DType dtype) {
  return problem.pass == Pass::weight_gradient && dtype == DType::f32 ? kMake(problem) : nullptr;
}

TEST_SUITE_BEGIN("cpu convolution");

TEST_CASE("im2col is right in fp32 too") {
  check_path(cpu::im2col_convolution, convolution_case, 18);
  check_path(cpu::im2col_convolution, image_convolution_case, kDeviceVariants);
  check_path(cpu::im2col_convolution, depthwise_convolution_case, kDeviceVariants);
  check_path(cpu::im2col_convolution, long_convolution_case, 2);
}

TEST_CASE("the direct weight gradient is right where it would not be chosen too") {
  check_path(weight_gradient_by<cpu::direct_weight_gradient>, convolution_case, 36);
  check_path(weight_gradient_by<cpu::direct_weight_gradient>, pieced_convolution_case, 2 * kDeviceVariants);
}

TEST_CASE("Winograd's method is right where it would not be chosen too") {
  const Path path = [](const ConvolutionProblem& problem, DType dtype) {
    return dtype == DType::f32 ? cpu::winograd_convolution(problem) : nullptr;
  };
  check_path(path, tiled_convolution_case, 4 * kDeviceVariants);
}

TEST_CASE("oneDNN's weight gradient is right where it would not be chosen too") {
  check_path(weight_gradient_by<cpu::onednn_convolution>, image_convolution_case, 2 * kDeviceVariants);
  check_path(weight_gradient_by<cpu::onednn_convolution>, shortcut_convolution_case, 2 * kDeviceVariants);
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
