#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/graph/signature.h"

namespace tutti {

class Op;
struct Node;

using OpPointer = std::shared_ptr<const Op>;

template <class OpType, class... Args>
OpPointer make_op(Args&&... args) {
  return std::make_shared<const OpType>(std::forward<Args>(args)...);
}

// The gradient of a loss with respect to itself, which needs no memory.
inline constexpr TensorId kUnitGradient = -2;

// What a gradient rule works with. It sums the contributions to a tensor that has several readers.
class Backward {
 public:
  virtual ~Backward() = default;

  virtual Graph& graph() = 0;

  // Appends a node whose outputs are contributions to the gradients of `sources`. An output that nothing needs is
  // absent, and a node with no output left is dropped.
  virtual void emit(OpPointer op, std::vector<TensorId> inputs, const std::vector<TensorId>& sources) = 0;

  // Contributes an existing tensor to the gradient of `source`.
  virtual void pass(TensorId gradient, TensorId source) = 0;

  // Of any output of the node in hand. Absent if nothing depends on that output.
  [[nodiscard]] virtual TensorId gradient_of(TensorId output) const = 0;
};

// What an op does besides computing its outputs from its inputs.
struct Effects {
  bool random = false;      // it draws numbers, as a function of the samples' places in training
  bool stateful = false;    // it changes memory that outlives the step, from what that held
  bool collective = false;  // all ranks must run it, and in the same order

  [[nodiscard]] bool any() const { return random || stateful || collective; }
};

// What a node computes, apart from any device. Each op's header lists its operands as "inputs -> outputs".
class Op {
 public:
  virtual ~Op() = default;

  [[nodiscard]] virtual std::string_view name() const = 0;

  // The main settings, for a printed graph. Empty ones are left out.
  [[nodiscard]] virtual std::vector<std::string> describe() const { return {}; }

  // The types of all operands, from those of the few that decide them. Rejects shapes that a model cannot give this op.
  [[nodiscard]] virtual Signature infer(const GivenTypes& given) const = 0;

  [[nodiscard]] virtual Effects effects() const { return {}; }

  // Counts the multiplications and additions of matrix products and convolutions only, as is usual.
  [[nodiscard]] virtual double flops(const Graph& /*graph*/, const Node& /*node*/) const { return 0; }

  // Whether gradients flow back through this output. The others are state, or notes for the backward pass.
  [[nodiscard]] virtual bool is_differentiable(std::size_t output) const { return output == 0; }

  // Emits the gradients of the node's inputs, once any of its outputs has one. It is given that of the first.
  virtual void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const;

  // An op that has no kernel appends the nodes that do its work, which fusion puts in its place. Others give false.
  virtual bool decompose(Graph& /*graph*/, const Node& /*node*/) const { return false; }

  // The first output is the first input's memory under another type, and no kernel runs.
  [[nodiscard]] virtual bool is_view() const { return false; }

  // The first output may overwrite the first input.
  [[nodiscard]] virtual bool works_in_place() const { return false; }

  // The kernel can add to what its first output holds. A gradient's kernel can always add to its later outputs.
  [[nodiscard]] virtual bool can_accumulate() const { return false; }
};

}  // namespace tutti
