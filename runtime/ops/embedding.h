#pragma once

#include "runtime/graph/graph.h"
#include "runtime/math/optimizers.h"

// A table's gradient is a list of ids (i32), some of them kNoRow, and a list of values [..., width] that is shorter by
// a whole factor: that many neighbouring ids share each row of it. Repeated ids add up in a fixed order. No op here
// sees bf16.
namespace tutti::ops {

inline constexpr std::int32_t kNoRow = -1;

struct Lookup {
  std::int64_t padding_id = kNoRow;  // its row gets no gradient
  bool sparse = false;
  bool mean = false;  // over time, fused
};

// ids [N, ...], table [rows, width], control, mask or absent -> y [N, ..., width], or [N, width] for the mean
//
// Backward ends in TouchedRows for a sparse table, and whoever steps the table finds it there.
struct Embedding : Op {
  enum Input : std::uint8_t { kIds, kTable, kControl, kMask };

  Lookup lookup;

  explicit Embedding(Lookup lookup) : lookup(lookup) {}
  [[nodiscard]] std::string_view name() const override { return "embedding"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// dy, ids, control, mask or absent, table (not read) -> values, ids: the table's gradient
struct TouchedRows : Op {
  enum Input : std::uint8_t { kDy, kIds, kControl, kMask, kTable };

  Lookup lookup;

  explicit TouchedRows(Lookup lookup) : lookup(lookup) {}
  [[nodiscard]] std::string_view name() const override { return "touched_rows"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool works_in_place() const override { return true; }
};

// values, ids -> the gradient in the table's own shape
struct ScatterRows : Op {
  [[nodiscard]] std::string_view name() const override { return "scatter_rows"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool can_accumulate() const override { return true; }
};

// values, ids, control, LossTotals -> table, moments [rows, 2, width] or absent
//
// One step of math::RowRule on the rows that the ids name, scaled as by ops::Update.
struct UpdateRows : Op {
  enum Input : std::uint8_t { kValues, kIds, kControl, kTotals };

  math::OptimizerSettings settings;
  double gradient_divisor = 1;
  double rate_scale = 1;

  // Ranks that share a table in the host's memory each step one part of its rows.
  int part = 0;
  int parts = 1;

  [[nodiscard]] std::string_view name() const override { return "update_rows"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] Effects effects() const override { return {.stateful = true}; }
};

// x, control -> history [steps, ...], with x at the control's period_step. A period's first step also clears the other
// entries of an i32 history to kNoRow.
struct KeepStep : Op {
  [[nodiscard]] std::string_view name() const override { return "keep_step"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] Effects effects() const override { return {.stateful = true}; }
};

// ids -> those that name a row, each once and in rising order, then kNoRow; their number (i32)
struct DistinctIds : Op {
  std::int64_t rows;

  explicit DistinctIds(std::int64_t rows) : rows(rows) {}
  [[nodiscard]] std::string_view name() const override { return "distinct_ids"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
};

// table [rows, ...], distinct ids, control -> their rows times the replica's weight, and zeros for kNoRow
struct PackRows : Op {
  [[nodiscard]] std::string_view name() const override { return "pack_rows"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
};

// packed rows, distinct ids -> table, in which only those rows change
struct UnpackRows : Op {
  [[nodiscard]] std::string_view name() const override { return "unpack_rows"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] Effects effects() const override { return {.stateful = true}; }
};

TensorId embedding(Graph& graph, TensorId ids, TensorId table, TensorId control, Lookup lookup);

}  // namespace tutti::ops
