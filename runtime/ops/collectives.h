#pragma once

#include "runtime/graph/graph.h"

namespace tutti::ops {

// control or absent -> x, in place: the sum of x over all ranks. With a control, each rank's x is first multiplied by
// its replica_weight.
struct AllReduce : Op {
  [[nodiscard]] std::string_view name() const override { return "all_reduce"; }
  [[nodiscard]] bool communicates() const override { return true; }
};

// No operands. What any rank wrote to shared memory before it is visible to all after it, as with every collective.
struct Barrier : Op {
  [[nodiscard]] std::string_view name() const override { return "barrier"; }
  [[nodiscard]] bool communicates() const override { return true; }
};

}  // namespace tutti::ops
