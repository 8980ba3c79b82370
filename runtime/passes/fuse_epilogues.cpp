#include "runtime/ops/elementwise.h"
#include "runtime/ops/epilogue.h"
#include "runtime/ops/linear.h"
#include "runtime/passes/fuse.h"
#include "runtime/passes/usage.h"

namespace tutti {
namespace {

// cuBLASLt's GELU is too coarse for fp32.
bool can_follow(const Graph& graph, const Node& product, const Node& next, bool is_read_later) {
  const auto is_gelu = [&](const auto* op) {
    return op != nullptr && op->kind == math::ActivationKind::tanh_gelu && is_half(graph.type(next.inputs[0]).dtype);
  };
  if (product.as<ops::LinearInputGradient>() != nullptr)
    return !is_read_later && is_gelu(next.as<ops::ActivationGradient>());
  const auto* linear = product.as<ops::Linear>();
  if (linear == nullptr || linear->relu) return false;
  return is_gelu(next.as<ops::Activation>()) ||
         (!is_read_later && next.as<ops::Sum>() != nullptr && next.inputs.size() == 2);
}

}  // namespace

void fuse_epilogues(Graph& graph) {
  std::vector<Node>& nodes = graph.nodes();
  const Usage usage(graph);
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    Node& next = nodes[index];
    const TensorId link = next.inputs.empty() ? kNoTensor : next.inputs[0];
    if (link == kNoTensor || index == 0 || usage[link].producer != index - 1) continue;
    Node& product = nodes[index - 1];
    const bool is_read_later = usage[link].reads > 1;
    if (product.accumulates.any() || next.accumulates.any() || graph.tensor(link).place.region != Region::arena ||
        !can_follow(graph, product, next, is_read_later)) {
      continue;
    }
    std::vector<TensorId> inputs = product.inputs;
    inputs.resize(ops::ProductWithEpilogue::kOther, kNoTensor);
    inputs.push_back(next.inputs.size() > 1 ? next.inputs[1] : kNoTensor);
    next = {make_op<ops::ProductWithEpilogue>(product.op, next.op),
            inputs,
            {next.outputs[0], is_read_later ? link : kNoTensor},
            product.layer,
            {}};
    product = {};
  }
  std::erase_if(nodes, [](const Node& node) { return node.op == nullptr; });
}

}  // namespace tutti
