#pragma once

#include <bitset>
#include <deque>
#include <string>
#include <vector>

#include "runtime/graph/op.h"

namespace tutti {

struct Node {
  OpPointer op;
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
  std::string layer;               // for messages
  std::bitset<8> accumulates;      // the outputs that are added to, not overwritten
  bool is_aside = false;           // nothing soon waits for it, so it runs on the side queue
  bool is_backward = false;        // a gradient rule emitted it
  bool is_fused = false;           // fusion has changed it, so its op's gradient rule no longer holds
  bool may_round_factors = false;  // to bf16, if it is a product in fp32 and that is faster

  [[nodiscard]] bool adds_to(std::size_t output) const { return output < accumulates.size() && accumulates[output]; }

  template <class OpType>
  [[nodiscard]] const OpType* as() const {
    return dynamic_cast<const OpType*>(op.get());
  }
};

// Tensors, and nodes in the order in which they run.
class Graph {
 public:
  TensorId add_tensor(TensorType type, Place place = {});
  TensorId add_parameter(const TensorType& type, Place value, Place gradient);

  Node& add_node(OpPointer op, std::vector<TensorId> inputs, std::vector<TensorId> outputs);

  // Adds a node with new outputs of the types that its op infers.
  Node& add_node(OpPointer op, std::vector<TensorId> inputs);

  // The same, and gives the first output.
  TensorId apply(OpPointer op, std::vector<TensorId> inputs);

  // For an op whose one output has a type that its inputs leave open.
  TensorId apply(OpPointer op, std::vector<TensorId> inputs, TensorType output);

  // Names the layer that the next nodes belong to.
  void enter_layer(std::string name) { layer_ = std::move(name); }

  // Sets may_round_factors for the next nodes.
  void allow_bf16_factors(bool allowed) { allows_bf16_factors_ = allowed; }

  [[nodiscard]] const Tensor& tensor(TensorId id) const { return tensors_.at(static_cast<std::size_t>(id)); }
  [[nodiscard]] const TensorType& type(TensorId id) const { return tensor(id).type; }
  [[nodiscard]] const Shape& shape(TensorId id) const { return type(id).shape; }
  [[nodiscard]] std::size_t tensor_count() const { return tensors_.size(); }

  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }
  std::vector<Node>& nodes() { return nodes_; }

  // For the passes that know nothing of fusion. `work` completes "... before fusion".
  void require_unfused(const char* work) const;

  // Of the nodes from `first_node` on.
  [[nodiscard]] double flops(std::size_t first_node = 0) const;

 private:
  std::deque<Tensor> tensors_;  // a deque, so that references survive new tensors
  std::vector<Node> nodes_;
  std::string layer_;
  bool allows_bf16_factors_ = false;
};

}  // namespace tutti
