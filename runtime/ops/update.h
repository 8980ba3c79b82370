#pragma once

#include <cfloat>

#include "runtime/base/range.h"
#include "runtime/graph/graph.h"
#include "runtime/math/optimizers.h"
#include "runtime/ops/control.h"

// These ops see all parameters, or a rank's part of them, as one flat tensor.
namespace tutti::ops {

struct UpdateSegment {
  Range values;
  double weight_decay;
  double rate_scale = 1;
};

// Both are squared.
struct UpdateNorms {
  double gradient = 0;  // of the mean gradient, before clipping
  double change = 0;    // of the change in the parameters

  static TensorType type() { return {{2}, DType::f64}; }
};

// control, LossTotals, squared norm or absent, gradients... -> parameters, first moment or absent, second or absent,
// and perhaps UpdateNorms
//
// One optimizer step on the sum of the gradients times gradient_divisor / totals.weight, which turns the Loss op's
// scale into a mean. With a squared norm of that sum, the step is clipped. Totals of no weight change nothing, and
// have norms of 0. Only a step whose control `measures` touches the norms.
struct Update : Op {
  enum Input : std::uint8_t { kControl, kTotals, kSquaredNorm, kFirstGradient };
  static constexpr std::size_t kNorms = 3;  // among the outputs

  math::OptimizerSettings settings;
  std::vector<UpdateSegment> segments;  // they cover the tensor
  double gradient_divisor = 1;
  double clip_norm = 0;

  [[nodiscard]] std::string_view name() const override { return "update"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] Effects effects() const override { return {.stateful = true}; }

  static bool gives_norms(const Node& node) {
    return node.outputs.size() > kNorms && node.outputs[kNorms] != kNoTensor;
  }
};

// earlier statistics or absent, squared norm or absent -> LossTotals, statistics or absent; both in place
//
// If the loss or the norm is not finite, the loss becomes NaN and the weight 0, so that no update changes anything, and
// the statistics go back to the earlier ones.
struct GuardStep : Op {
  [[nodiscard]] std::string_view name() const override { return "guard_step"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] Effects effects() const override { return {.stateful = true}; }
};

// Whether GuardStep drops this step. A square beyond fp32 would overflow in the optimizer's moments.
TUTTI_PORTABLE bool is_spoilt(const LossTotals& totals, const double* squared_norm) {
  return !std::isfinite(totals.loss) || (squared_norm != nullptr && !(*squared_norm <= FLT_MAX));
}

// x -> the sum of its squares, as one f64
struct SquaredNorm : Op {
  static TensorType type() { return {{1}, DType::f64}; }

  [[nodiscard]] std::string_view name() const override { return "squared_norm"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
};

}  // namespace tutti::ops
