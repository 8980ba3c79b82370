#include "runtime/ops/indexing.h"

#include <algorithm>

#include "runtime/base/error.h"

namespace tutti::ops {
namespace {

// An i32 must be able to count along the middle axis.
void require_three_axes(std::string_view op, const TensorType& type) {
  const Shape& shape = type.shape;
  if (shape.size() != 3 || std::ranges::min(shape) < 1 || shape[1] > std::numeric_limits<std::int32_t>::max()) {
    reject("{} needs [outer, length, inner], with no empty axis and a length below 2^31, but got {}", op,
           to_string(type));
  }
}

TensorType indexable(std::string_view op, const TensorType& type) {
  require_three_axes(op, type);
  if (type.dtype == DType::u8) reject("{} needs floats or int32, but got {}", op, to_string(type));
  return type.with(Layout::row_major);
}

TensorType index_into(std::string_view op, const TensorType& table, const TensorType& index) {
  require_three_axes(op, index);
  const auto fits = [&](std::size_t axis) { return index.shape[axis] == 1 || index.shape[axis] == table.shape[axis]; };
  if (index.dtype != DType::i32 || !fits(0) || !fits(2)) {
    reject("{} needs an int32 index [{} or 1, count, {} or 1], but got {}", op, table.shape[0], table.shape[2],
           to_string(index));
  }
  return index.with(Layout::row_major);
}

TensorType rows_for(TensorType table, const TensorType& index) {
  table.shape[1] = index.shape[1];
  return table;
}

}  // namespace

Signature Gather::infer(const GivenTypes& given) const {
  const TensorType x = indexable(name(), given.input(0));
  const TensorType index = index_into(name(), x, given.input(1));
  return {{x, index}, {rows_for(x, index)}};
}

void Gather::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<Scatter>(math::Combine::sum), {output_gradient, node.inputs[1]}, {node.inputs[0]});
}

std::vector<std::string> Scatter::describe() const {
  return {math::kCombineNames.at(static_cast<std::size_t>(combine))};
}

Signature Scatter::infer(const GivenTypes& given) const {
  const TensorType y = indexable(name(), given.output(0));
  const TensorType index = index_into(name(), y, given.input(1));
  const TensorType values = rows_for(y, index);
  if (given.input(0).with(Layout::row_major) != values) {
    reject("scatter into {} by an index {} needs values {}, but got {}", to_string(y), to_string(index.shape),
           to_string(values), to_string(given.input(0)));
  }
  return {{values, index}, {y}};
}

void Scatter::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<Gather>(), {output_gradient, node.inputs[1]}, {node.inputs[0]});
}

Signature CumulativeSum::infer(const GivenTypes& given) const {
  const TensorType x = indexable(name(), given.input(0));
  return {{x}, {x}};
}

void CumulativeSum::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<CumulativeSum>(!from_end), {output_gradient}, {node.inputs[0]});
}

Signature ArgSort::infer(const GivenTypes& given) const {
  const TensorType x = indexable(name(), given.input(0));
  if (x.shape[2] != 1) reject("argsort needs [outer, length, 1], but got {}", to_string(x));
  return {{x}, {x.with(DType::i32)}};
}

}  // namespace tutti::ops
