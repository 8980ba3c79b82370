#include "runtime/ops/transform.h"

#include "runtime/base/error.h"
#include "runtime/ops/matmul.h"

namespace tutti::ops {

Strided transform(StridedBuilder& builder, const Strided& x, const Strided& matrix, std::size_t axis, DType dtype) {
  if (axis >= x.shape.size() || matrix.shape.size() != 2 || matrix.shape[0] != x.shape[axis]) {
    reject("a matrix {} cannot apply to axis {} of {}", to_string(matrix.shape), axis, to_string(x.shape));
  }
  Shape shape = x.shape;
  shape[axis] = matrix.shape[1];
  AxisOrder order = x.order();
  const Shape lines = outer_length_inner(x.shape, order, axis);
  std::vector<TensorId> factors;
  // Repeating the matrix for each outer index moves less than making the axis innermost would.
  const bool stays_in_place = lines[2] > 1 && element_count(matrix.shape) / (lines[1] + shape[axis]) <= lines[2];
  if (stays_in_place) {
    factors = {builder.dense(matrix.with_new_axis(0, lines[0]), dtype), builder.dense(x, order, {lines, dtype})};
  } else {
    std::erase(order, axis);
    order.push_back(axis);
    factors = {builder.dense(x, order, {{1, lines[0] * lines[2], lines[1]}, dtype}),
               builder.dense(matrix.with_new_axis(0), dtype)};
  }
  return StridedBuilder::over(builder.graph().apply(make_op<MatMul>(stays_in_place, false), factors), shape, order);
}

}  // namespace tutti::ops
