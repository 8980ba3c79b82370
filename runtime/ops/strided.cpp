#include "runtime/ops/strided.h"

#include <algorithm>
#include <numeric>

#include "runtime/base/error.h"
#include "runtime/ops/cast.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/indexing.h"
#include "runtime/ops/layout.h"

namespace tutti::ops {
namespace {

using math::Function;

AxisOrder order_of(Layout layout, std::size_t axes) {
  AxisOrder order = row_major_order(axes);
  if (layout == Layout::channels_last && axes > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

// An image keeps the type that the coarse ops give it, so that their fusions see one tensor.
TensorType type_in_order(const Shape& shape, const AxisOrder& order, DType dtype) {
  if (shape.size() > 2 && order == order_of(Layout::channels_last, shape.size())) {
    return {shape, dtype, Layout::channels_last};
  }
  TensorType type{{}, dtype};
  for (const std::size_t axis : order) type.shape.push_back(shape[axis]);
  if (shape.empty()) type.shape = {1};
  return type;
}

AxisOrder order_of_largest(const Shape& shape, std::vector<Strided> values) {
  std::ranges::stable_sort(values, std::greater{}, [](const Strided& x) { return place_count(x.shape, x.access); });
  std::vector<Access> accesses(values.size());
  std::ranges::transform(values, accesses.begin(), &Strided::access);
  return memory_order(shape, accesses);
}

// A float holds whole numbers only up to 2^24.
bool needs_doubles(DType dtype) { return dtype == DType::f64 || dtype == DType::i32; }

Shape with_length(Shape shape, std::size_t axis, std::int64_t length) {
  shape[axis] = length;
  return shape;
}

void require_axis(const Strided& x, std::size_t axis) {
  if (axis >= x.shape.size()) reject("a tensor of shape {} has no axis {}", to_string(x.shape), axis);
}

void require_within(const Shape& shape, const Access& places, const Strided& x) {
  if (lies_within(shape, places, element_count(x.shape))) return;
  reject("the shape {} with strides {} from {} does not lie within a tensor of shape {}", to_string(shape),
         to_string(places.strides), places.offset, to_string(x.shape));
}

// Where those of x's values lie in its memory, if strides can say that.
std::optional<Access> locate(Strided x, const Shape& shape, const Access& places) {
  coalesce(x.shape, row_major_order(x.shape.size()), std::array{&x.access});
  const std::optional<Composition> composition = Composition::find(shape, places, x.shape);
  return composition ? composition->coarsen(composition->reach(x.access)) : std::nullopt;
}

Access tidied(const Shape& shape, Access access) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) access.strides[axis] *= shape[axis] == 1 ? 0 : 1;
  return access;
}

}  // namespace

Strided Strided::permuted(const AxisOrder& axes) const {
  Strided result{tensor, {}, {{}, access.offset}};
  for (const std::size_t axis : axes) {
    result.shape.push_back(shape[axis]);
    result.access.strides.push_back(access.strides[axis]);
  }
  return result;
}

Strided Strided::with_new_axis(std::size_t axis, std::int64_t length) const {
  Strided result = *this;
  result.shape.insert(result.shape.begin() + static_cast<std::ptrdiff_t>(axis), length);
  result.access.strides.insert(result.access.strides.begin() + static_cast<std::ptrdiff_t>(axis), 0);
  return result;
}

Strided Strided::expanded(const Shape& larger) const {
  Strided result = *this;
  while (result.shape.size() < larger.size()) result = result.with_new_axis(0);
  if (!std::ranges::equal(result.shape, larger, [](auto own, auto other) { return own == 1 || own == other; })) {
    reject("the shape {} does not broadcast to {}", to_string(shape), to_string(larger));
  }
  result.shape = larger;
  return result;
}

Shape outer_length_inner(const Shape& shape, const AxisOrder& order, std::size_t axis) {
  Shape lengths{1, shape[axis], 1};
  for (std::size_t side = 0; const std::size_t other : order) {
    if (other == axis) side = 2;
    if (other != axis) lengths[side] *= shape[other];
  }
  return lengths;
}

Strided StridedBuilder::whole(TensorId tensor) const {
  const TensorType& type = graph_.type(tensor);
  return over(tensor, type.shape, order_of(type.layout, type.shape.size()));
}

Map StridedBuilder::copy_of(const Strided& x, DType dtype) const {
  Map map;
  map.shape = x.shape;
  map.inputs = {x.access};
  map.expression = {{Function::input}};
  map.in_doubles = needs_doubles(dtype) || this->dtype(x) == DType::f64;
  return map;
}

TensorId StridedBuilder::add(Map map, std::vector<TensorId> operands, const TensorType& type) {
  const OpPointer op = normalised(std::move(map), operands);
  return graph_.apply(op, std::move(operands), type);
}

TensorId StridedBuilder::dense(const Strided& x, const AxisOrder& order, const TensorType& type) {
  Strided flat = x;
  coalesce(flat.shape, order, std::array{&flat.access});
  const bool is_dense = flat.access == dense_access(flat.shape) && graph_.type(x.tensor).count() == type.count();
  TensorId tensor = x.tensor;
  if (!is_dense || dtype(x) != type.dtype) {
    const auto [copy, is_new] =
        copies_.try_emplace({x.tensor, flat.shape, flat.access.strides, flat.access.offset, type.dtype});
    if (is_new && is_dense && graph_.tensor(x.tensor).place.region == Region::parameters && is_half(type.dtype)) {
      copy->second = ops::cast(graph_, x.tensor, type.dtype);
    } else if (is_new) {
      Map map = copy_of(flat, type.dtype);
      map.output = dense_access(flat.shape);
      copy->second = add(map, {x.tensor}, type);
    }
    tensor = copy->second;
  }
  return graph_.type(tensor) == type ? tensor : graph_.apply(make_op<View>(), {tensor}, type);
}

TensorId StridedBuilder::dense(const Strided& x, DType dtype, Layout layout) {
  return dense(x, order_of(layout, x.shape.size()),
               {x.shape.empty() ? Shape{1} : x.shape, dtype, x.shape.size() > 2 ? layout : Layout::row_major});
}

void StridedBuilder::write(const Strided& x, TensorId destination) {
  Map map = copy_of(x, graph_.type(destination).dtype);
  map.output = dense_access(x.shape);
  std::vector operands{x.tensor};
  const OpPointer op = normalised(map, operands);
  graph_.add_node(op, operands, {destination});
}

Strided StridedBuilder::full(const Shape& shape, double value, DType dtype) {
  Strided x = map(shape, {}, dtype, [=](ExpressionBuilder& builder, const auto&) { return builder.constant(value); });
  if (value == 0) zeros_.insert(x.tensor);
  return x;
}

Strided StridedBuilder::iota(const Shape& shape, const Access& places, DType dtype) {
  constexpr std::int64_t kExactInFloats = std::int64_t{1} << 24;
  if (places.strides.size() != shape.size())
    reject("it has {} strides for {} axes", places.strides.size(), shape.size());
  Map map;
  map.shape = shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (places.strides[axis] == 0) map.shape[axis] = 1;
  }
  const auto is_within = [&](std::int64_t bound) {
    return lies_within(shape, {places.strides, places.offset + bound}, 2 * bound);
  };
  if (!is_within(kMaxElements)) reject("its values are too large");
  map.positions = {places};
  map.output = dense_access(map.shape);
  map.expression = {{Function::position}};
  map.in_doubles = needs_doubles(dtype) || !is_within(kExactInFloats / 2);
  return {add(map, {}, type_in_order(map.shape, row_major_order(shape.size()), dtype)), shape, map.output};
}

Strided StridedBuilder::view(const Strided& x, const Shape& shape, const Access& places) {
  require_within(shape, places, x);
  const std::optional<Access> access = locate(x, shape, places);
  if (access && is_free_of_overlap(shape, *access)) return {x.tensor, shape, *access};
  const TensorId copy = dense(x, dtype(x));
  if (is_free_of_overlap(shape, places)) return {copy, shape, tidied(shape, places)};
  // Sliding windows, whose gradients must be added up where they meet.
  const Shape count{element_count(shape)};
  const Strided index = reshape(iota(shape, places, DType::i32), count);
  return reshape(gather(over(copy, {element_count(x.shape)}, {0}), index, 0), shape);
}

Strided StridedBuilder::overwrite(const Strided& x, const Strided& values, const Access& places) {
  require_within(values.shape, places, x);
  if (!is_free_of_overlap(values.shape, places) || place_count(values.shape, places) < element_count(values.shape)) {
    reject("it writes to one place twice");
  }
  // A tensor that is filled in part by part takes the layout of its largest part.
  std::vector<Strided> deciders{x};
  if (values.shape.size() == x.shape.size() && places.strides == tidied(values.shape, dense_access(x.shape)).strides) {
    deciders.push_back(values);
  }
  Strided result = over(kNoTensor, x.shape, order_of_largest(x.shape, deciders));
  std::optional<Access> access = locate(result, values.shape, places);
  if (!access || !is_free_of_overlap(values.shape, *access)) {
    result.access = dense_access(x.shape);
    access = places;
  }
  const TensorType type = type_in_order(x.shape, result.order(), dtype(x));
  // A part of x itself is copied first, so that x can be overwritten where it lies.
  const Strided source = values.tensor == x.tensor ? copy(values, type.dtype) : values;
  Map map = copy_of(source, type.dtype);
  map.output = *access;
  if (zeros_.contains(x.tensor)) {
    result.tensor = add(map, {source.tensor}, type);
    return result;
  }
  map.rest = Map::Rest::base;
  result.tensor = add(map, {dense(x, result.order(), type), source.tensor}, type);
  return result;
}

Strided StridedBuilder::detach(const Strided& x) {
  return {graph_.apply(make_op<Detach>(), {x.tensor}, graph_.type(x.tensor)), x.shape, x.access};
}

Strided StridedBuilder::map(const Shape& shape, const std::vector<Strided>& operands, DType dtype,
                            const Formula& formula) {
  Map map;
  map.shape = Shape(shape.size(), 1);  // what every operand repeats is worked out once
  map.in_doubles = needs_doubles(dtype);
  ExpressionBuilder builder;
  std::vector<Strided> expanded;
  std::vector<Term> terms;
  std::vector<TensorId> tensors;
  for (const Strided& operand : operands) {
    const Strided& x = expanded.emplace_back(operand.expanded(shape));
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (x.access.strides[axis] != 0) map.shape[axis] = shape[axis];
    }
    map.in_doubles |= this->dtype(x) == DType::f64 || (this->dtype(x) == DType::i32 && dtype == DType::u8);
    map.inputs.push_back(x.access);
    terms.push_back(builder.input(terms.size()));
    tensors.push_back(x.tensor);
  }
  map.expression = builder.finish(formula(builder, terms));
  const AxisOrder order = order_of_largest(map.shape, expanded);
  map.output = dense_access(map.shape, order);
  return {add(map, tensors, type_in_order(map.shape, order, dtype)), shape, map.output};
}

Strided StridedBuilder::apply(Function function, const Shape& shape, const std::vector<Strided>& operands,
                              DType dtype) {
  if (std::ssize(operands) != math::arity_of(function)) reject("it must have {} inputs", math::arity_of(function));
  // The coarse ops can take in an activation or a sum of whole tensors. Fusion turns those that are left into Maps.
  const Strided& x = operands.front();
  const auto is_whole = [&](const Strided& other) {
    const TensorType& type = graph_.type(other.tensor);
    return type == graph_.type(x.tensor) && type.dtype == dtype && other.shape == shape && other.access == x.access &&
           type.count() == element_count(shape) && type.count() == place_count(shape, x.access);
  };
  if (is_float(dtype) && std::ranges::all_of(operands, is_whole)) {
    if (function == Function::add) return {ops::add(graph_, x.tensor, operands[1].tensor), shape, x.access};
    if (function == Function::relu) return {activation(graph_, x.tensor, math::ActivationKind::relu), shape, x.access};
  }
  return map(shape, operands, dtype, [&](ExpressionBuilder& builder, const std::vector<Term>& terms) {
    const Term result = builder.call(function, terms);
    if (dtype == DType::i32) return call(Function::trunc, result);
    const bool is_truth = function >= Function::equal && function <= Function::less_equal;
    const Term zero = builder.constant(0);
    return dtype == DType::u8 && !is_truth ? call(Function::equal, call(Function::equal, result, zero), zero) : result;
  });
}

Strided StridedBuilder::copy(const Strided& x, DType dtype) {
  return map(x.shape, {x}, dtype, [](auto&, const auto& terms) { return terms[0]; });
}

Strided StridedBuilder::cast(const Strided& x, DType dtype) {
  return this->dtype(x) == dtype ? x : apply(Function::add, x.shape, {x, full({}, 0, dtype)}, dtype);
}

Strided StridedBuilder::reduce(math::Combine combine, const Strided& x, const Shape& shape, DType dtype) {
  if (shape.size() != x.shape.size()) reject("{} cannot be reduced to {}", to_string(x.shape), to_string(shape));
  const AxisOrder order = x.order();
  Map map = copy_of(x, dtype);
  map.output = over(kNoTensor, shape, order).expanded(x.shape).access;
  map.combine = combine;
  return over(add(map, {x.tensor}, type_in_order(shape, order, dtype)), shape, order);
}

Strided StridedBuilder::concat(const std::vector<Strided>& parts, std::size_t axis, DType dtype, AxisOrder order) {
  require_axis(parts.front(), axis);
  Shape shape = with_length(parts.front().shape, axis, 0);
  for (const Strided& part : parts) {
    if (part.shape.size() != shape.size() || with_length(part.shape, axis, shape[axis]) != shape) {
      reject("the shapes {} and {} cannot be joined", to_string(parts.front().shape), to_string(part.shape));
    }
    shape[axis] += part.shape[axis];
    element_count(shape);
  }
  if (order.empty()) order = order_of_largest(shape, parts);
  Strided result = over(kNoTensor, shape, order);
  for (std::int64_t start = 0; const Strided& part : parts) {
    Map map = copy_of(part, dtype);
    map.output = {result.access.strides, start * result.access.strides[axis]};
    map.rest = start == 0 ? Map::Rest::undefined : Map::Rest::joined;
    result.tensor = add(map, start == 0 ? std::vector{part.tensor} : std::vector{result.tensor, part.tensor},
                        type_in_order(shape, order, dtype));
    start += part.shape[axis];
  }
  return result;
}

Strided StridedBuilder::pad(const Strided& x, const Shape& shape, const Shape& before) {
  bool fits = before.size() == shape.size() && x.shape.size() == shape.size();
  for (std::size_t axis = 0; fits && axis < shape.size(); ++axis) {
    fits = before[axis] >= 0 && before[axis] + x.shape[axis] <= shape[axis];
  }
  if (!fits) reject("{} does not fit into {} at {}", to_string(x.shape), to_string(shape), to_string(before));
  const AxisOrder order = x.order();
  Map map = copy_of(x, dtype(x));
  map.output = dense_access(shape, order);
  map.output.offset = std::inner_product(before.begin(), before.end(), map.output.strides.begin(), std::int64_t{0});
  return over(add(map, {x.tensor}, type_in_order(shape, order, dtype(x))), shape, order);
}

TensorId StridedBuilder::around(const Strided& x, const AxisOrder& order, std::size_t axis, DType dtype) {
  return dense(x, order, {outer_length_inner(x.shape, order, axis), dtype == DType::u8 ? DType::i32 : dtype});
}

// The kernels can repeat an index over all the outer axes or all the inner ones.
TensorId StridedBuilder::index_around(Strided index, const Shape& shape, const AxisOrder& order, std::size_t axis) {
  if (index.shape.size() != shape.size() || dtype(index) != DType::i32) reject("its index is of the wrong type");
  index = index.expanded(with_length(shape, axis, index.shape[axis]));
  const auto middle = std::ranges::find(order, axis);
  for (const auto side : {std::span(order.begin(), middle), std::span(middle + 1, order.end())}) {
    if (std::ranges::any_of(side, [&](std::size_t other) { return index.access.strides[other] != 0; })) continue;
    for (const std::size_t other : side) index.shape[other] = 1;
  }
  return around(index, order, axis, DType::i32);
}

Strided StridedBuilder::gather(const Strided& x, const Strided& index, std::size_t axis) {
  require_axis(x, axis);
  const AxisOrder order = x.order();
  const TensorId places = index_around(index, x.shape, order, axis);
  const TensorId y = graph_.apply(make_op<Gather>(), {around(x, order, axis, dtype(x)), places});
  return cast(over(y, with_length(x.shape, axis, index.shape[axis]), order), dtype(x));
}

Strided StridedBuilder::scatter(math::Combine combine, const Strided& values, const Strided& index, std::size_t axis,
                                std::int64_t length) {
  require_axis(values, axis);
  const AxisOrder order = values.order();
  const TensorId places = index_around(index.expanded(values.shape), values.shape, order, axis);
  const TensorId source = around(values, order, axis, master_dtype(dtype(values)));
  const Shape shape = with_length(values.shape, axis, length);
  const TensorType type{outer_length_inner(shape, order, axis), graph_.type(source).dtype};
  const Strided y = over(graph_.apply(make_op<Scatter>(combine), {source, places}, type), shape, order);
  return dtype(values) == DType::u8 ? apply(Function::less, shape, {full({}, 0, DType::i32), y}, DType::u8) : y;
}

Strided StridedBuilder::cumulative_sum(const Strided& x, std::size_t axis) {
  require_axis(x, axis);
  const TensorId source = around(x, x.order(), axis, master_dtype(dtype(x)));
  return over(graph_.apply(make_op<CumulativeSum>(false), {source}), x.shape, x.order());
}

Strided StridedBuilder::argsort(const Strided& x, std::size_t axis, bool descending) {
  require_axis(x, axis);
  AxisOrder order = x.order();
  std::erase(order, axis);
  order.push_back(axis);
  return over(graph_.apply(make_op<ArgSort>(descending), {around(x, order, axis, dtype(x))}), x.shape, order);
}

}  // namespace tutti::ops
