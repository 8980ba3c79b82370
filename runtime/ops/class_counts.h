#pragma once

#include "runtime/graph/graph.h"

namespace tutti::ops {

// output, labels, control -> counts [kRows, classes] in f64, over the positions that have a label. They start anew
// when the control's period_step is 0, and else add up.
struct CountClasses : Op {
  enum Row : std::uint8_t { kCorrect, kPredicted, kLabelled, kRows };

  [[nodiscard]] std::string_view name() const override { return "count_classes"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] Effects effects() const override { return {.stateful = true}; }
};

}  // namespace tutti::ops
