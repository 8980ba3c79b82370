#pragma once

#include <map>
#include <set>

#include "runtime/ops/map.h"

namespace tutti::ops {

// A tensor as PyTorch sees one: a shape of its own over part of some tensor's memory. Making one moves no data.
struct Strided {
  TensorId tensor = kNoTensor;
  Shape shape;
  Access access;

  [[nodiscard]] Strided permuted(const AxisOrder& axes) const;
  // Rejects a shape that it does not broadcast to.
  [[nodiscard]] Strided expanded(const Shape& larger) const;
  [[nodiscard]] Strided with_new_axis(std::size_t axis, std::int64_t length = 1) const;
  [[nodiscard]] AxisOrder order() const { return memory_order(shape, {&access, 1}); }
};

// Builds a graph from strided values. Each result lies in the order of its largest operand, so a layout passes from one
// product to the next, and data moves only where a kernel needs it dense. Operands that do not fit are rejected.
class StridedBuilder {
 public:
  explicit StridedBuilder(Graph& graph) : graph_(graph) {}

  [[nodiscard]] Graph& graph() const { return graph_; }
  [[nodiscard]] DType dtype(const Strided& x) const { return graph_.type(x.tensor).dtype; }

  [[nodiscard]] Strided whole(TensorId tensor) const;
  // A tensor whose memory holds `shape` in this order.
  static Strided over(TensorId tensor, const Shape& shape, const AxisOrder& order) {
    return {tensor, shape, dense_access(shape, order)};
  }

  // x's values in this order, as a tensor of this type.
  TensorId dense(const Strided& x, const AxisOrder& order, const TensorType& type);
  TensorId dense(const Strided& x, DType dtype, Layout layout = Layout::row_major);

  // Into a row-major tensor that exists already.
  void write(const Strided& x, TensorId destination);

  Strided full(const Shape& shape, double value, DType dtype);
  Strided iota(const Shape& shape, const Access& places, DType dtype);

  // `places` count x's values in row-major order.
  Strided view(const Strided& x, const Shape& shape, const Access& places);
  Strided reshape(const Strided& x, const Shape& shape) { return view(x, shape, dense_access(shape)); }
  Strided overwrite(const Strided& x, const Strided& values, const Access& places);
  Strided detach(const Strided& x);

  using Formula = std::function<Term(ExpressionBuilder&, const std::vector<Term>&)>;
  // The operands broadcast to `shape`.
  Strided map(const Shape& shape, const std::vector<Strided>& operands, DType dtype, const Formula& formula);
  Strided apply(math::Function function, const Shape& shape, const std::vector<Strided>& operands, DType dtype);
  Strided copy(const Strided& x, DType dtype);
  Strided cast(const Strided& x, DType dtype);
  // Over the axes that have length 1 in `shape`.
  Strided reduce(math::Combine combine, const Strided& x, const Shape& shape, DType dtype);

  Strided concat(const std::vector<Strided>& parts, std::size_t axis, DType dtype, AxisOrder order = {});
  Strided pad(const Strided& x, const Shape& shape, const Shape& before);

  Strided gather(const Strided& x, const Strided& index, std::size_t axis);
  Strided scatter(math::Combine combine, const Strided& values, const Strided& index, std::size_t axis,
                  std::int64_t length);
  Strided cumulative_sum(const Strided& x, std::size_t axis);
  Strided argsort(const Strided& x, std::size_t axis, bool descending);

 private:
  // A Map that copies x, and lacks only its output.
  [[nodiscard]] Map copy_of(const Strided& x, DType dtype) const;
  TensorId add(Map map, std::vector<TensorId> operands, const TensorType& type);
  // As [outer, length, inner], the shape that the indexing ops take.
  TensorId around(const Strided& x, const AxisOrder& order, std::size_t axis, DType dtype);
  TensorId index_around(Strided index, const Shape& shape, const AxisOrder& order, std::size_t axis);

  Graph& graph_;
  std::map<std::tuple<TensorId, Shape, Shape, std::int64_t, DType>, TensorId> copies_;
  std::set<TensorId> zeros_;
};

// The lengths of the axes before `axis` in this order, of that axis, and of those after it.
Shape outer_length_inner(const Shape& shape, const AxisOrder& order, std::size_t axis);

}  // namespace tutti::ops
