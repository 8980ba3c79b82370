#pragma once

#include "runtime/graph/graph.h"

namespace tutti::ops {

struct LastStepPass : Op {
  bool bidirectional;

  explicit LastStepPass(bool bidirectional) : bidirectional(bidirectional) {}
  [[nodiscard]] std::vector<std::string> describe() const override;
};

// x [N, T, F], mask [N, T] or absent -> y [N, F]: the last step at which the mask is not 0, or zeros if there is none.
// If bidirectional, the second half of the features is that of the first such step.
struct LastStep : LastStepPass {
  using LastStepPass::LastStepPass;
  [[nodiscard]] std::string_view name() const override { return "last_step"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// dy, mask or absent -> dx
struct LastStepGradient : LastStepPass {
  using LastStepPass::LastStepPass;
  [[nodiscard]] std::string_view name() const override { return "last_step_gradient"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
};

// The features of a step fall into one part for each direction.
struct LastStepSizes {
  std::int64_t samples, steps, directions, width;

  LastStepSizes(const LastStepPass& op, const TensorType& x)
      : samples(x.shape[0]), steps(x.shape[1]), directions(op.bidirectional ? 2 : 1), width(x.shape[2] / directions) {}

  // The last real step that a direction meets, or -1.
  [[nodiscard]] constexpr std::int64_t last(const std::int32_t* mask, std::int64_t sample,
                                            std::int64_t direction) const {
    for (std::int64_t skipped = 0; skipped < steps; ++skipped) {
      const std::int64_t step = direction == 0 ? steps - 1 - skipped : skipped;
      if (mask == nullptr || mask[sample * steps + step] != 0) return step;
    }
    return -1;
  }

  // Where a direction's part of a step starts in x.
  [[nodiscard]] constexpr std::int64_t start(std::int64_t sample, std::int64_t step, std::int64_t direction) const {
    return ((sample * steps + step) * directions + direction) * width;
  }
};

TensorId last_step(Graph& graph, TensorId x, TensorId mask, bool bidirectional);

}  // namespace tutti::ops
