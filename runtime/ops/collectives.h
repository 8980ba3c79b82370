#pragma once

#include "runtime/graph/graph.h"

namespace tutti::ops {

// control -> x, in place: x times the replica's weight, so that a sum over ranks becomes a mean
struct WeighReplica : Op {
  [[nodiscard]] std::string_view name() const override { return "weigh_replica"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
};

// A collective over x, in place. Its members are the ranks, or with `shared` the nodes.
struct InPlaceCollective : Op {
  // Values of f32 travel as bf16, and are added up in f32. All members get the same result.
  bool as_bf16 = false;

  // Kernels follow that need not wait for it.
  bool in_background = false;

  // For the host only. x lies in memory that a node's ranks share, and each gives the same operand.
  bool shared = false;

  // With `shared`, local rank r's term of a sum lies r times this many bytes after x.
  std::size_t stride = 0;

  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] Effects effects() const override { return {.collective = true}; }
};

// rows (i32) or nothing -> x: the sum of x over all ranks
//
// Past `rows` on its first axis, x is zero on all ranks, and a back end that knows the number need not send the rest.
struct AllReduce : InPlaceCollective {
  [[nodiscard]] std::string_view name() const override { return "all_reduce"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
};

// -> x, which is flat and has an equal part for each member. A member's own becomes the sum, and the rest is lost.
struct ReduceScatter : InPlaceCollective {
  [[nodiscard]] std::string_view name() const override { return "reduce_scatter"; }
};

// -> x, cut likewise. Each part becomes that of its member. Never as bf16.
struct GatherParts : InPlaceCollective {
  [[nodiscard]] std::string_view name() const override { return "gather_parts"; }
};

// x -> [ranks, ...]: every rank's x
struct AllGather : Op {
  [[nodiscard]] std::string_view name() const override { return "all_gather"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] Effects effects() const override { return {.collective = true}; }
};

// No operands, and for the host only. What any rank wrote to shared memory before it is visible to all after it, as
// with every collective.
struct Barrier : Op {
  [[nodiscard]] std::string_view name() const override { return "barrier"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] Effects effects() const override { return {.collective = true}; }
};

}  // namespace tutti::ops
