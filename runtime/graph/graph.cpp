#include "runtime/graph/graph.h"

#include "runtime/base/error.h"

namespace tutti {

void Op::differentiate(Backward& /*backward*/, const Node& node, TensorId /*output_gradient*/) const {
  fail("layer {}: {} has no gradient", node.layer, name());
}

TensorId Graph::add_tensor(TensorType type, Place place) {
  element_count(type.shape);  // rejects an absurd size while the caller can still say where it came from
  tensors_.push_back({std::move(type), place});
  return static_cast<TensorId>(tensors_.size() - 1);
}

TensorId Graph::add_parameter(const TensorType& type, Place value, Place gradient) {
  const TensorId gradient_id = add_tensor(type, gradient);
  const TensorId id = add_tensor(type, value);
  tensors_.back().gradient = gradient_id;
  return id;
}

Node& Graph::add_node(OpPointer op, std::vector<TensorId> inputs, std::vector<TensorId> outputs) {
  nodes_.push_back({std::move(op), std::move(inputs), std::move(outputs), layer_, {}});
  nodes_.back().may_round_factors = allows_bf16_factors_;
  return nodes_.back();
}

Node& Graph::add_node(OpPointer op, std::vector<TensorId> inputs) {
  const Signature signature = op->infer({*this, inputs, {}});
  std::vector<TensorId> outputs;
  outputs.reserve(signature.outputs.size());
  for (const Slot& slot : signature.outputs) {
    outputs.push_back(slot.type && slot.same_as == kNoTensor ? add_tensor(*slot.type) : slot.same_as);
  }
  return add_node(std::move(op), std::move(inputs), std::move(outputs));
}

TensorId Graph::apply(OpPointer op, std::vector<TensorId> inputs) {
  return add_node(std::move(op), std::move(inputs)).outputs.front();
}

TensorId Graph::apply(OpPointer op, std::vector<TensorId> inputs, TensorType output) {
  const TensorId id = add_tensor(std::move(output));
  add_node(std::move(op), std::move(inputs), {id});
  return id;
}

void Graph::require_unfused(const char* work) const {
  for (const Node& node : nodes_) {
    if (node.is_fused) fail("layer {}: {} is already fused, but {} before fusion", node.layer, node.op->name(), work);
  }
}

double Graph::flops(std::size_t first_node) const {
  double total = 0;
  for (std::size_t i = first_node; i < nodes_.size(); ++i) total += nodes_[i].op->flops(*this, nodes_[i]);
  return total;
}

}  // namespace tutti
