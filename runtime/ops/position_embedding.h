#pragma once

#include "runtime/graph/graph.h"

// The table [steps, width] may be longer than the sequence. It and its gradient are never bf16.
namespace tutti::ops {

// x [N, T, width], table -> x plus the table's first T rows
struct PositionEmbedding : Op {
  [[nodiscard]] std::string_view name() const override { return "position_embedding"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool works_in_place() const override { return true; }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// dy -> dtable
struct PositionEmbeddingGradient : Op {
  [[nodiscard]] std::string_view name() const override { return "position_embedding_gradient"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool can_accumulate() const override { return true; }
};

// Rejects a sequence that is longer than the table.
TensorId position_embedding(Graph& graph, TensorId x, TensorId table);

}  // namespace tutti::ops
