#include "runtime/cuda/bias.h"

#include <algorithm>
#include <optional>

#include "runtime/base/range.h"
#include "runtime/ops/elementwise.h"

namespace tutti::cuda {
namespace {

// Runs `second` on one input and one output of `first`. They take turns in the workspace.
KernelPointer chain(KernelPointer first, KernelPointer second, std::optional<std::size_t> input, std::size_t output) {
  const std::size_t workspace_bytes = std::max(first->workspace_bytes(), second->workspace_bytes());
  auto run = [first = std::move(first), second = std::move(second), input, output,
              chosen = Operands{{nullptr}, {nullptr}}](const Operands& operands) mutable {
    first->run(operands);
    chosen.inputs[0] = input ? operands.inputs[*input] : nullptr;
    chosen.outputs[0] = operands.outputs[output];
    chosen.workspace = operands.workspace;
    second->run(chosen);
  };
  return make_kernel(std::move(run), workspace_bytes);
}

}  // namespace

KernelPointer then_bias_and_relu(KernelPointer product, const KernelRequest& request, bool add_bias, bool relu) {
  if (!add_bias && !relu) return product;
  const std::int64_t channels = request.input(1).shape[0];
  return chain(std::move(product), bias_and_relu(request, request.output(0).count() / channels, channels, relu),
               add_bias ? std::optional<std::size_t>(2) : std::nullopt, 0);
}

KernelPointer then_bias_gradient(KernelPointer product, const KernelRequest& request) {
  if (request.node.outputs[1] == kNoTensor) return product;
  const std::int64_t channels = request.output(0).shape[0];
  return chain(std::move(product),
               column_sums(request, request.input(0).count() / channels, channels, request.node.accumulates[1]), 0, 1);
}

KernelPointer then_accumulate(KernelPointer product, const KernelRequest& request) {
  if (!request.node.accumulates[0]) return product;
  const TensorId y = request.node.outputs[0];
  const Node sum{make_op<ops::Sum>(), {y}, {y}, request.node.layer, 1, request.node.is_aside};
  const std::size_t term_bytes = round_up(request.output(0).bytes(), kAlignment);
  const std::size_t workspace_bytes = term_bytes + product->workspace_bytes();
  auto run = [term_bytes, product = std::move(product), add = request.device.prepare(request.graph, sum),
              changed = Operands{}, summed = Operands{{nullptr}, {nullptr}}](const Operands& operands) mutable {
    changed = operands;
    summed.inputs[0] = changed.outputs[0] = operands.workspace;
    summed.outputs[0] = operands.outputs[0];
    changed.workspace += term_bytes;
    product->run(changed);
    add->run(summed);
  };
  return make_kernel(std::move(run), workspace_bytes);
}

}  // namespace tutti::cuda
