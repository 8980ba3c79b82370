#include "runtime/cpu/kernels/convolution.h"

#include "runtime/cpu/bf16_units.h"
#include "runtime/cpu/channel_strips.h"
#include "runtime/ops/bias.h"
#include "runtime/ops/convolution.h"

namespace tutti::cpu {
namespace {

using Pass = ConvolutionProblem::Pass;

bool is_best_as_linear(const ConvolutionProblem& problem, const KernelRequest& request) {
  constexpr std::int64_t kLeastChannels = 48;  // with fewer, oneDNN's AVX-512 kernels are the faster ones in fp32
  if (!problem.is_pointwise() || vector_level() == VectorLevel::baseline) return false;
  return vector_level() == VectorLevel::avx2 || units_for(request) != Bf16Units::none ||
         std::min(problem.x[1], problem.y[1]) >= kLeastChannels;
}

template <class Op>
KernelPointer choose_kernel(const Op& /*op*/, const KernelRequest& request) {
  const DType dtype = request.dtype();
  const ConvolutionProblem problem = convolution_problem(request);
  if (dtype == DType::f32 && is_best_as_linear(problem, request)) return pointwise_convolution(problem, request);
  if (units_for(request) != Bf16Units::none) {
    ConvolutionProblem rounding = problem;
    rounding.rounds_factors = true;
    if (KernelPointer rounded = onednn_convolution(rounding)) return rounded;
  }
  if (dtype == DType::f32 && winograd_pays(problem)) return winograd_convolution(problem);
  if (KernelPointer depthwise = dtype == DType::f32 ? depthwise_convolution(problem) : nullptr) return depthwise;
  if (problem.pass == Pass::weight_gradient && dtype == DType::f32 && direct_weight_gradient_pays(problem)) {
    if (KernelPointer direct = direct_weight_gradient(problem)) return direct;
  }
  KernelPointer kernel = dtype == DType::f32 ? onednn_convolution(problem) : nullptr;
  return kernel ? std::move(kernel) : im2col_convolution(problem, dtype);
}

template <class T>
KernelPointer bias(const ops::Bias& /*op*/, const KernelRequest& r) {
  const std::int64_t channels = r.input(1).count();
  const ChannelStrips<T> strips(channels);
  return make_kernel(
      [=, rows = r.input(0).count() / channels, repeated = strips.make_constants()](const Operands& operands) mutable {
        for (std::int64_t c = 0; c < channels; ++c) strips.set(repeated, c, operands.in<T>(1)[c]);
        strips.for_each(rows, [x = operands.in<T>(0), y = operands.out<T>(0), values = repeated.data()](
                                  std::int64_t i, std::int64_t j) { y[i] = x[i] + values[j]; });
      });
}

template <class T>
KernelPointer bias_gradient(const ops::BiasGradient& /*op*/, const KernelRequest& r) {
  const std::int64_t channels = r.output(0).count();
  return make_kernel([strips = ChannelStrips<T>(channels), rows = r.input(0).count() / channels,
                      adds = r.node.accumulates[0]](const Operands& operands) mutable {
    strips.sum_into(operands.out<T>(0), operands.in<T>(0), rows, adds);
  });
}

}  // namespace

ConvolutionProblem convolution_problem(const NodeTypes& types) {
  const Node& node = types.node;
  const auto& op = dynamic_cast<const ops::ConvolutionPass&>(*node.op);
  const Shape& first = types.input(0).shape;
  const Shape& second = types.input(1).shape;
  const Shape& result = types.output(0).shape;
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

void add_convolution_kernels(KernelTable& table) {
  table.add<ops::Convolution>(choose_kernel, choose_kernel);
  table.add<ops::ConvolutionInputGradient>(choose_kernel, choose_kernel);
  table.add<ops::ConvolutionWeightGradient>(choose_kernel, choose_kernel);
  table.add<ops::Bias>(bias<float>, bias<double>);
  table.add<ops::BiasGradient>(bias_gradient<float>, bias_gradient<double>);
}

}  // namespace tutti::cpu
