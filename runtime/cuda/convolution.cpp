#include "runtime/ops/convolution.h"

#include <algorithm>

#include "runtime/cuda/bias.h"
#include "runtime/cuda/linear.h"
#include "runtime/cuda/trial.h"

namespace tutti::cuda {
namespace {

Pass pass_of(const Node& node) {
  if (node.as<ops::Convolution>() != nullptr) return Pass::forward;
  return node.as<ops::ConvolutionInputGradient>() != nullptr ? Pass::input_gradient : Pass::weight_gradient;
}

// With the channels innermost, it is then a linear op on each pixel.
bool is_pointwise(const ops::ConvolutionPass& op) {
  return op.groups == 1 && element_count(op.window.kernel) == 1 && element_count(op.window.stride) == 1 &&
         std::ranges::max(op.window.padding) == 0;
}

KernelPointer choose_kernel(Libraries& libraries, const KernelRequest& request, const ops::ConvolutionPass& op,
                            bool relu) {
  const Pass pass = pass_of(request.node);
  const bool has_bias = pass == Pass::forward && request.node.inputs[2] != kNoTensor;
  std::vector<KernelPointer> candidates;
  if (is_pointwise(op)) candidates = linear_candidates(libraries, request, pass, relu);
  const auto add_engines = [&](const Node& node, int most, const auto& finish) {
    if (libraries.deterministic()) most = std::min(most, 2);
    return offer_engines(libraries.cudnn(node),
                         {{request.graph, node}, request.device, request.stream, request.multiprocessors},
                         [&](KernelPointer engine) {
                           candidates.push_back(finish(std::move(engine)));
                           return --most > 0;
                         });
  };

  constexpr int kMostEngines = 8;
  constexpr int kMostFusedEngines = 3;  // each may have to be compiled
  Node plain = request.node;
  if (pass == Pass::forward) {
    plain.op = make_op<ops::Convolution>(op.window, op.groups);
    plain.inputs[2] = kNoTensor;
  }
  const std::string refusal = add_engines(plain, kMostEngines, [&](KernelPointer engine) {
    if (pass == Pass::forward) return then_bias_and_relu(std::move(engine), request, has_bias, relu);
    engine = then_accumulate(std::move(engine), request);
    return pass == Pass::weight_gradient ? then_bias_gradient(std::move(engine), request) : std::move(engine);
  });
  if (has_bias || relu) add_engines(request.node, kMostFusedEngines, [](KernelPointer engine) { return engine; });

  if (KernelPointer best = best_of(libraries, request, std::move(candidates), relu)) return best;
  return libraries.as_slow_kernel(request, direct_convolution(request),
                                  refusal.empty() ? "none of its engines ran" : refusal);
}

}  // namespace

KernelPointer prepare_convolution(Libraries& libraries, const KernelRequest& request) {
  const auto* op = request.node.as<ops::ConvolutionPass>();
  if (op == nullptr) return nullptr;
  const auto* forward = request.node.as<ops::Convolution>();
  const bool relu = forward != nullptr && forward->relu;
  const ops::Window& window = op->window;
  const Shape settings =
      concatenate(concatenate({relu ? 1 : 0}, window.stride), concatenate(window.padding, window.dilation));
  return libraries.once_per_problem(request, settings, [&] { return choose_kernel(libraries, request, *op, relu); });
}

}  // namespace tutti::cuda
