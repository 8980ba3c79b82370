#include "runtime/cpu/kernels/convolution.h"

#include "runtime/cpu/bf16_units.h"
#include "runtime/cpu/channel_strips.h"
#include "runtime/ops/bias.h"
#include "runtime/ops/convolution.h"

namespace tutti::cpu {
namespace {

using Pass = ConvolutionProblem::Pass;

// Measured on AVX2 only.
bool is_best_as_linear(const ConvolutionProblem& problem) {
  return element_count(problem.window.kernel) == 1 && element_count(problem.window.stride) == 1 &&
         std::ranges::max(problem.window.padding) == 0 && problem.groups == 1 && vector_level() == VectorLevel::avx2;
}

// The units take channels in blocks of 16.
KernelPointer in_bf16(ConvolutionProblem problem, const KernelRequest& request) {
  constexpr double kWinogradSpeedup = 2;
  const bool fills_units = problem.groups == 1 && problem.x[1] % 16 == 0 && problem.y[1] % 16 == 0;
  problem.rounds_factors = fills_units && rounds_factors(request, winograd_pays(problem) ? kWinogradSpeedup : 1);
  return problem.rounds_factors ? onednn_convolution(problem) : nullptr;
}

KernelPointer choose_kernel(const ConvolutionProblem& problem, const KernelRequest& request) {
  const DType dtype = request.dtype();
  if (KernelPointer rounded = in_bf16(problem, request)) return rounded;
  if (dtype == DType::f32 && is_best_as_linear(problem)) return pointwise_convolution(problem, request);
  if (dtype == DType::f32 && winograd_pays(problem)) return winograd_convolution(problem);
  if (KernelPointer depthwise = dtype == DType::f32 ? depthwise_convolution(problem) : nullptr) return depthwise;
  if (problem.pass == Pass::weight_gradient && dtype == DType::f32 && direct_weight_gradient_pays(problem)) {
    if (KernelPointer direct = direct_weight_gradient(problem)) return direct;
  }
  KernelPointer kernel = dtype == DType::f32 ? onednn_convolution(problem) : nullptr;
  return kernel ? std::move(kernel) : im2col_convolution(problem, dtype);
}

KernelPointer forward(const ops::Convolution& op, const KernelRequest& r) {
  return choose_kernel({Pass::forward, r.input(0).shape, r.input(1).shape, r.output(0).shape, op.window, op.groups,
                        r.node.inputs[2] != kNoTensor, op.relu, r.node.accumulates},
                       r);
}

KernelPointer input_gradient(const ops::ConvolutionInputGradient& op, const KernelRequest& r) {
  return choose_kernel({Pass::input_gradient, r.output(0).shape, r.input(1).shape, r.input(0).shape, op.window,
                        op.groups, false, false, r.node.accumulates},
                       r);
}

KernelPointer weight_gradient(const ops::ConvolutionWeightGradient& op, const KernelRequest& r) {
  return choose_kernel({Pass::weight_gradient, r.input(1).shape, r.output(0).shape, r.input(0).shape, op.window,
                        op.groups, r.node.outputs[1] != kNoTensor, false, r.node.accumulates},
                       r);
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

void add_convolution_kernels(KernelTable& table) {
  table.add<ops::Convolution>(forward, forward);
  table.add<ops::ConvolutionInputGradient>(input_gradient, input_gradient);
  table.add<ops::ConvolutionWeightGradient>(weight_gradient, weight_gradient);
  table.add<ops::Bias>(bias<float>, bias<double>);
  table.add<ops::BiasGradient>(bias_gradient<float>, bias_gradient<double>);
}

}  // namespace tutti::cpu
