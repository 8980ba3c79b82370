#pragma once

#include "runtime/graph/graph.h"

namespace tutti::ops {

struct AlongAxis : Op {
  std::size_t axis;

  explicit AlongAxis(std::size_t axis) : axis(axis) {}
};

// tensors of one layout -> all of them in a row along `axis`
struct Concat : AlongAxis {
  std::int64_t sample_axis;  // as the model names it, for messages

  Concat(std::size_t axis, std::int64_t sample_axis) : AlongAxis(axis), sample_axis(sample_axis) {}
  [[nodiscard]] std::string_view name() const override { return "concat"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// x -> as much of it along `axis`, from `start` on, as the output holds
struct Slice : AlongAxis {
  std::int64_t start;

  Slice(std::size_t axis, std::int64_t start) : AlongAxis(axis), start(start) {}
  [[nodiscard]] std::string_view name() const override { return "slice"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
};

// How kernels see either op: in memory, each row of a part goes into, or comes from, a row of the whole.
struct RowCopy {
  std::int64_t rows, width;
  std::int64_t from_start, from_stride;
  std::int64_t to_start, to_stride;
};

// One for each input of a Concat or Slice node.
std::vector<RowCopy> row_copies(const AlongAxis& op, const Graph& graph, const Node& node);

// These count the axes of one sample, and negative ones from its end. They reject what does not fit.

TensorId concat(Graph& graph, std::vector<TensorId> parts, std::int64_t axis);

// Axis i of the result is axis axes[i] of x. Moves nothing if either layout of the result has x's order in memory.
TensorId transpose(Graph& graph, TensorId x, const Shape& axes);

// Like reshape, with one length of -1 for what is left. An image that keeps its channels keeps its layout too.
TensorId reshape_samples(Graph& graph, TensorId x, Shape sample);

}  // namespace tutti::ops
