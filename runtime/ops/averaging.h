#pragma once

#include "runtime/graph/graph.h"

// The two ends of an average of parameters, which see them as one flat tensor. The anchor is where all replicas stood
// after the last average, and counts as 0 if it is absent.
namespace tutti::ops {

// control, parameters, anchor or absent -> change: replica_weight * (parameters - anchor)
struct ReplicaChange : Op {
  [[nodiscard]] std::string_view name() const override { return "replica_change"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
};

// control, the sum of all replicas' changes -> parameters, anchor or absent, velocity or absent, all in place; drift
//
// The mean is anchor + change. The drift is two f64, both times replica_weight: the parameters' squared distance from
// the mean, and the mean's squared norm. Then the parameters and the anchor become anchor + rate * step. The step is
// the change, or with a velocity Nesterov's: velocity = momentum * velocity + change; change + momentum * velocity.
struct AdoptChange : Op {
  double rate = 1;
  double momentum = 0;

  [[nodiscard]] std::string_view name() const override { return "adopt_change"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] Effects effects() const override { return {.stateful = true}; }
};

}  // namespace tutti::ops
