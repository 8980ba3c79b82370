#pragma once

#include "runtime/base/range.h"
#include "runtime/graph/graph.h"
#include "runtime/math/optimizers.h"

// These ops see all parameters, or a rank's part of them, as one flat tensor.
namespace tutti::ops {

struct DecaySegment {
  Range values;
  double weight_decay;
};

// control, LossTotals, squared norm or absent, gradients... -> parameters, first moment or absent, second or absent
//
// One optimizer step on the sum of the gradients times targets_per_share / totals.weight, which turns the Loss op's
// scale into a mean. With a squared norm of that sum, the step is clipped. Totals of no weight change nothing.
struct Update : Op {
  enum Input : std::uint8_t { kControl, kTotals, kSquaredNorm, kFirstGradient };

  math::OptimizerSettings settings;
  std::vector<DecaySegment> segments;  // they cover the tensor
  double targets_per_share = 1;
  double clip_norm = 0;

  [[nodiscard]] std::string_view name() const override { return "update"; }
};

// x -> the sum of its squares, as one f64
struct SquaredNorm : Op {
  [[nodiscard]] std::string_view name() const override { return "squared_norm"; }
};

}  // namespace tutti::ops
