#include "runtime/passes/fuse.h"

#include <algorithm>
#include <utility>

#include "runtime/ops/batch_norm.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/group_norm.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/pooling.h"
#include "runtime/passes/usage.h"

namespace tutti {
namespace {

bool is_relu(const Node& node) {
  const auto* activation = node.as<ops::Activation>();
  return activation != nullptr && activation->kind == math::ActivationKind::relu;
}

bool is_max_pool(const Node& node) {
  const auto* pool = node.as<ops::Pool>();
  return pool != nullptr && pool->kind == ops::PoolKind::max;
}

template <class OpType>
bool take_relu(Node& node) {
  const auto* op = node.as<OpType>();
  if (op == nullptr) return false;
  OpType fused = *op;
  fused.relu = true;
  node.op = make_op<OpType>(fused);
  return true;
}

// A rule looks at a node and the producer of its input number `input`. If it applies, it turns `first` into the fused
// node, except for the first output.
using Rule = bool (*)(Node& first, const Node& second, std::size_t input);

// The pool then works on the smaller tensor, and neither pass needs the larger one again.
bool relu_into_max_pool(Node& first, const Node& second, std::size_t /*input*/) {
  if (is_max_pool(first) && is_relu(second)) return take_relu<ops::Pool>(first);
  if (!is_relu(first) || !is_max_pool(second)) return false;
  const std::vector<TensorId> inputs = first.inputs;
  first = second;
  first.inputs = inputs;
  return take_relu<ops::Pool>(first);
}

bool sum_into_batch_norm(Node& first, const Node& second, std::size_t input) {
  const auto* norm = first.as<ops::BatchNorm>();
  if (norm == nullptr || norm->relu || first.inputs[ops::BatchNorm::kResidual] != kNoTensor) return false;
  if (second.as<ops::Sum>() == nullptr || second.inputs.size() != 2) return false;
  first.inputs[ops::BatchNorm::kResidual] = second.inputs[1 - input];
  return true;
}

bool relu_into_producer(Node& first, const Node& second, std::size_t /*input*/) {
  return is_relu(second) && (take_relu<ops::Linear>(first) || take_relu<ops::Convolution>(first) ||
                             take_relu<ops::BatchNorm>(first) || take_relu<ops::GroupNorm>(first));
}

// The fused node takes the second's place, where all its inputs exist.
void apply_rule(Graph& graph, TensorId output, Rule rule) {
  std::vector<Node>& nodes = graph.nodes();
  const Usage usage(graph);
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    Node& second = nodes[index];
    for (std::size_t input = 0; input < second.inputs.size(); ++input) {
      const TensorId link = second.inputs[input];
      if (link == kNoTensor || link == output || usage[link].reads != 1) continue;
      const std::optional<std::size_t> producer = usage[link].producer;
      if (!producer) continue;
      Node& first = nodes[*producer];
      if (first.outputs[0] != link || !rule(first, second, input)) continue;
      first.outputs[0] = second.outputs[0];
      second = std::exchange(first, {});
      break;
    }
  }
  std::erase_if(nodes, [](const Node& node) { return node.op == nullptr; });
}

}  // namespace

void fuse_forward(Graph& graph, TensorId output) {
  for (const Rule rule : {relu_into_max_pool, sum_into_batch_norm, relu_into_producer}) apply_rule(graph, output, rule);
}

void fuse_accumulation(Graph& graph) {
  std::vector<Node>& nodes = graph.nodes();
  const Usage usage(graph);
  for (std::size_t index = 1; index < nodes.size(); ++index) {
    Node& sum = nodes[index];
    Node& writer = nodes[index - 1];
    if (sum.as<ops::Sum>() == nullptr || sum.inputs.size() != 2 || !writer.op->can_accumulate()) continue;
    const TensorId earlier = sum.inputs[0];
    const TensorId later = sum.inputs[1];
    if (writer.outputs[0] != later || usage[later].reads != 1) continue;

    // The earlier gradient is about to change, so nothing else may still want it, under any view.
    const TensorId storage = usage[earlier].storage;
    const auto shares_storage = [&](TensorId id) { return id != kNoTensor && usage[id].storage == storage; };
    if (graph.tensor(storage).place.region != Region::arena || usage[storage].last_use != index ||
        std::ranges::any_of(writer.inputs, shares_storage)) {
      continue;
    }
    writer.outputs[0] = earlier;
    writer.accumulates[0] = true;
    sum.op = make_op<ops::View>();
    sum.inputs = {earlier};
  }
}

}  // namespace tutti
