#include "runtime/passes/rewriter.h"

#include <algorithm>

namespace tutti {

Rewriter::Rewriter(Graph& graph, std::span<const TensorId> kept) : graph_(graph), kept_(kept) {
  for (Node& node : graph.nodes()) enter(node);
}

void Rewriter::apply(Rule rule, Graph& graph, std::span<const TensorId> kept) {
  Rewriter rewriter(graph, kept);
  for (Node& node : graph.nodes()) {
    if (node.op != nullptr) rule(rewriter, node);
  }
  std::erase_if(graph.nodes(), [](const Node& node) { return node.op == nullptr; });
}

Node* Rewriter::writer(TensorId id) const {
  const std::vector<Node*>& writers = uses(id).writers;
  return writers.size() == 1 ? writers.front() : nullptr;
}

bool Rewriter::is_exposed(TensorId id) const {
  return graph_.tensor(id).place.region != Region::arena || std::ranges::count(kept_, id) > 0;
}

Node* Rewriter::sole_feeder(TensorId id) const {
  return uses(id).readers.size() == 1 && !is_exposed(id) ? writer(id) : nullptr;
}

bool Rewriter::can_move(const Node& node, const Node& place) const {
  const auto any_between = [&](const std::vector<Node*>& others) {
    return std::ranges::any_of(
        others, [&](const Node* other) { return std::min(&node, &place) < other && other < std::max(&node, &place); });
  };
  const auto is_written = [&](TensorId id) { return any_between(uses(id).writers); };
  const auto is_touched = [&](TensorId id) { return is_written(id) || any_between(uses(id).readers); };
  return !node.op->effects().collective && std::ranges::none_of(node.inputs, is_written) &&
         std::ranges::none_of(node.outputs, is_touched);
}

void Rewriter::replace(Node& place, Node node) {
  remove(place);
  place = std::move(node);
  place.is_fused = true;
  enter(place);
}

void Rewriter::remove(Node& node) {
  for (const TensorId id : node.inputs) std::erase(uses_[id].readers, &node);
  for (const TensorId id : node.outputs) std::erase(uses_[id].writers, &node);
  node = {};
}

void Rewriter::redirect(TensorId from, TensorId to) {
  for (Node* reader : readers(from)) {
    Node changed = *reader;
    std::ranges::replace(changed.inputs, from, to);
    replace(*reader, changed);
  }
}

const Rewriter::Uses& Rewriter::uses(TensorId id) const {
  static const Uses none;
  const auto found = uses_.find(id);
  return found == uses_.end() ? none : found->second;
}

void Rewriter::enter(Node& node) {
  for (const TensorId id : node.inputs) {
    if (id != kNoTensor) uses_[id].readers.push_back(&node);
  }
  for (const TensorId id : node.outputs) {
    if (id != kNoTensor) uses_[id].writers.push_back(&node);
  }
}

}  // namespace tutti
