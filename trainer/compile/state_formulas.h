#pragma once

#include "runtime/ops/strided.h"
#include "trainer/compile/replica_graph.h"

namespace tutti {

// Builds arithmetic on a replica's lasting state out of Maps, so that it needs no kernel of its own.
class StateFormulas : public ops::StridedBuilder {
 public:
  explicit StateFormulas(ReplicaGraph& graph) : StridedBuilder(graph), replica_(graph) {}

  // One double of a struct that `tensor` holds, by its offsetof.
  static ops::Strided member(TensorId tensor, std::size_t offset) {
    return {tensor, {1}, {{0}, static_cast<std::int64_t>(offset / sizeof(double))}};
  }
  // The same, of the step's control.
  ops::Strided control(std::size_t offset);

  // A single number, worked out in doubles if any operand is one. It has the parameters' dtype.
  ops::Strided number(const std::vector<ops::Strided>& operands, const Formula& formula) {
    return map({1}, operands, replica_.layout.dtype, formula);
  }

  // Overwrites a flat tensor. The formula's first value is what that held, and the `others` follow.
  void assign(TensorId target, std::vector<ops::Strided> others, const Formula& formula);

 private:
  ReplicaGraph& replica_;
};

}  // namespace tutti
