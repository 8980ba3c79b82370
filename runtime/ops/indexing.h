#pragma once

#include "runtime/graph/graph.h"
#include "runtime/math/combine.h"

// These ops work along the middle axis of row-major tensors [outer, length, inner]. Values are floats or i32.
//
// An index (i32) is [outer or 1, count, inner or 1]. One that is out of range touches no memory outside its tensor, and
// leaves NaN, or the lowest i32, so that it cannot pass unnoticed.
namespace tutti::ops {

// The sizes of a gather or a scatter, between a `table` [outer, length, inner] and [outer, count, inner].
struct IndexedSizes {
  std::int64_t outer, length, inner, count;
  std::int64_t index_inner;   // 1 if an entry of the index serves a whole row
  std::int64_t index_stride;  // along the outer axis

  IndexedSizes(const Shape& table, const Shape& index)
      : outer(table[0]),
        length(table[1]),
        inner(table[2]),
        count(index[1]),
        index_inner(index[2]),
        index_stride(index[0] == 1 ? 0 : count * index_inner) {}
};

// x [outer, length, inner], index -> y [outer, count, inner]
struct Gather : Op {
  [[nodiscard]] std::string_view name() const override { return "gather"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// values [outer, count, inner], index -> y [outer, length, inner], whose type the caller gives
//
// Values that meet are combined in a fixed order. Where none arrives, y is the identity: 0, or the dtype's lowest or
// highest value, infinity included. An index out of range spoils y's entry 0. Only a sum has a gradient.
struct Scatter : Op {
  math::Combine combine;

  explicit Scatter(math::Combine combine) : combine(combine) {}
  [[nodiscard]] std::string_view name() const override { return "scatter"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool can_accumulate() const override { return combine == math::Combine::sum; }
  [[nodiscard]] bool is_differentiable(std::size_t /*output*/) const override { return combine == math::Combine::sum; }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// x -> its running sums, taken in doubles
struct CumulativeSum : Op {
  bool from_end;

  explicit CumulativeSum(bool from_end) : from_end(from_end) {}
  [[nodiscard]] std::string_view name() const override { return "cumulative_sum"; }
  [[nodiscard]] std::vector<std::string> describe() const override { return {from_end ? "from the end" : ""}; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// x [outer, length, 1] -> the index (i32) that sorts it. Equal values keep their order, and NaN is the largest.
struct ArgSort : Op {
  bool descending;

  explicit ArgSort(bool descending) : descending(descending) {}
  [[nodiscard]] std::string_view name() const override { return "argsort"; }
  [[nodiscard]] std::vector<std::string> describe() const override { return {descending ? "descending" : ""}; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool is_differentiable(std::size_t /*output*/) const override { return false; }
};

}  // namespace tutti::ops
