#include "runtime/ops/attention.h"

#include "runtime/base/error.h"
#include "runtime/ops/access.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/sequence.h"

namespace tutti::ops {
namespace {

// Of one product over all pairs of a query and a key that it may see.
double pair_flops(const AttentionSizes& size) {
  const auto steps = static_cast<double>(size.steps);
  return 2 * static_cast<double>(size.samples * size.width) * steps * (size.causal ? (steps + 1) / 2 : steps);
}

TensorType bias_type(const TensorType& qkv, std::int64_t heads, const TensorType& given) {
  Shape shape{qkv.shape[0], heads, qkv.shape[1], qkv.shape[1]};
  for (std::size_t axis = 0; axis < 3; ++axis) shape[axis] = given.shape[axis] == 1 ? 1 : shape[axis];
  return qkv.master(shape);
}

}  // namespace

AttentionSizes::AttentionSizes(const Graph& graph, const Node& node)
    : AttentionSizes(*node.as<AttentionPass>(), graph.shape(node.inputs[AttentionPass::kQkv])) {
  const TensorId mask = node.inputs[AttentionPass::kMask];
  has_bias = mask != kNoTensor && is_float(graph.type(mask).dtype);
  if (!has_bias) return;
  const Shape strides = dense_access(graph.shape(mask)).strides;
  bias = {strides[0], strides[1], strides[2]};
}

std::vector<std::string> AttentionPass::describe() const {
  return {fmt::format("heads {}", heads), causal ? "causal" : ""};
}

Signature Attention::infer(const GivenTypes& given) const {
  const TensorType qkv = given.input(kQkv, 3).with(Layout::row_major);
  const std::int64_t samples = qkv.shape[0];
  const std::int64_t steps = qkv.shape[1];
  const std::int64_t width = qkv.shape[2] / 3;
  if (width % heads != 0) {
    reject("{} heads do not divide the width of {}; change `heads`, or the width of the layer before", heads, width);
  }
  const bool has_bias = given.has_input(kMask) && is_float(given.input(kMask).dtype);
  return {{qkv, optional(has_bias ? bias_type(qkv, heads, given.input(kMask, 4)) : mask_type(qkv))},
          {TensorType{{samples, steps, width}, qkv.dtype}, qkv.master({samples, heads, steps})}};
}

Signature AttentionGradient::infer(const GivenTypes& given) const {
  const auto [in, out] = Attention(heads, causal).infer(given);
  return {{in[kQkv], in[kMask], out[0], out[1], out[0]}, {in[kQkv]}};
}

double Attention::flops(const Graph& graph, const Node& node) const {
  return 2 * pair_flops({*this, graph.shape(node.inputs[kQkv])});
}

// Recomputing the scores is no useful work, so it does not count.
double AttentionGradient::flops(const Graph& graph, const Node& node) const {
  return 4 * pair_flops({*this, graph.shape(node.inputs[kQkv])});
}

void Attention::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<AttentionGradient>(heads, causal),
                {node.inputs[kQkv], node.inputs[kMask], node.outputs[0], node.outputs[1], output_gradient},
                {node.inputs[kQkv]});
}

TensorId attention(Graph& graph, TensorId qkv, TensorId mask, std::int64_t heads, bool causal) {
  return graph.apply(make_op<Attention>(heads, causal), {to_layout(graph, qkv, Layout::row_major), mask});
}

}  // namespace tutti::ops
