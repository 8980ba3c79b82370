#pragma once

#include "runtime/graph/graph.h"

namespace tutti::ops {

// control -> x, in place: x times the replica's weight, so that a sum over ranks becomes a mean
struct WeighReplica : Op {
  [[nodiscard]] std::string_view name() const override { return "weigh_replica"; }
};

// rows (i32) or nothing -> x, in place: the sum of x over all ranks
//
// Past `rows` on its first axis, x is zero on all ranks, and a back end that knows the number need not send the rest.
struct AllReduce : Op {
  [[nodiscard]] std::string_view name() const override { return "all_reduce"; }
  [[nodiscard]] bool communicates() const override { return true; }
};

// x -> [ranks, ...]: every rank's x
struct AllGather : Op {
  [[nodiscard]] std::string_view name() const override { return "all_gather"; }
  [[nodiscard]] bool communicates() const override { return true; }
};

// No operands, and for the host only. What any rank wrote to shared memory before it is visible to all after it, as
// with every collective.
struct Barrier : Op {
  [[nodiscard]] std::string_view name() const override { return "barrier"; }
  [[nodiscard]] bool communicates() const override { return true; }
};

}  // namespace tutti::ops
