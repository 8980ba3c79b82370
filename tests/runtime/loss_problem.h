#pragma once

#include "runtime/ops/loss.h"
#include "tests/support/rig.h"

// Losses on random shapes, with plain formulas as their reference.
namespace tutti::test {

struct LossProblem {
  ops::LossSettings settings;
  Shape shape;
  std::int64_t samples = 0;
  Values output, target;
  Values weights;  // may be empty

  [[nodiscard]] std::int64_t targets_per_sample() const { return std::ssize(target) / shape[0]; }
};

LossProblem random_problem(Random& random, ops::LossKind kind);
LossProblem random_problem(Random& random, ops::LossKind kind, const Shape& shape);

// For each sample or each target, with some 0 and some NaN.
void add_random_weights(LossProblem& problem, Random& random);

// Absent if the problem has none.
TensorId weights_of(Rig& rig, const LossProblem& problem);

// With `x` as the output.
ops::LossTotals plain_totals(const LossProblem& problem, const Values& x);

// How the summed loss changes from -kDifferenceStep to +kDifferenceStep along a direction.
double plain_change(const LossProblem& problem, const Values& direction);

// Checks the totals, and gives the gradient of the summed loss if it is asked for.
Values run_loss(Device& device, DType dtype, const LossProblem& problem, bool with_gradient);

// Checks the totals in both dtypes, the fp64 gradient against finite differences, and the fp32 gradient against that.
void check_loss(Device& device, const LossProblem& problem, Random& random);

}  // namespace tutti::test
