#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/graph/tensor.h"

// The terms in which an op says what its operands must be. Graph::apply makes the outputs from that, and verify()
// holds every node to it.
namespace tutti {

class Graph;

// One operand in a signature. A plain type converts to it, and the functions below loosen or tighten that.
struct Slot {
  std::optional<TensorType> type;  // none if the operand must be absent
  bool is_optional = false;
  bool has_any_shape = false;    // only the dtype and the number of values count
  bool is_updated = false;       // an output that is read before it is written
  TensorId same_as = kNoTensor;  // the input that such an output must be

  Slot() = default;
  Slot(TensorType type) : type(std::move(type)) {}
};

inline Slot absent() { return {}; }
inline Slot only_if(bool condition, Slot slot) { return condition ? std::move(slot) : absent(); }
Slot optional(Slot slot);
Slot any_shape(Slot slot);
Slot updated(Slot slot);

struct Signature {
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
};

// The types that an op infers its signature from. Asking for an operand that is absent, or has too few axes, fails.
class GivenTypes {
 public:
  GivenTypes(const Graph& graph, std::span<const TensorId> inputs, std::span<const TensorId> outputs)
      : graph_(graph), inputs_(inputs), outputs_(outputs) {}

  [[nodiscard]] const TensorType& input(std::size_t index, std::size_t least_axes = 0) const;

  // For what the inputs leave open, such as the dtype that a cast gives or the tensor that a collective works on.
  [[nodiscard]] const TensorType& output(std::size_t index, std::size_t least_axes = 0) const;

  [[nodiscard]] std::size_t input_count() const { return inputs_.size(); }
  [[nodiscard]] std::size_t output_count() const { return outputs_.size(); }
  [[nodiscard]] bool has_input(std::size_t index) const {
    return index < inputs_.size() && inputs_[index] != kNoTensor;
  }
  [[nodiscard]] bool has_output(std::size_t index) const {
    return index < outputs_.size() && outputs_[index] != kNoTensor;
  }

  // An output that is this input, with new values.
  [[nodiscard]] Slot updated_input(std::size_t index) const;

 private:
  const Graph& graph_;
  std::span<const TensorId> inputs_, outputs_;
};

}  // namespace tutti
