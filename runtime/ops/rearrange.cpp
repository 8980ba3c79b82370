#include "runtime/ops/rearrange.h"

#include <algorithm>
#include <numeric>

#include "runtime/base/error.h"
#include "runtime/ops/access.h"
#include "runtime/ops/layout.h"

namespace tutti::ops {
namespace {

std::string describe_sample(const Shape& shape) { return to_string(axes_from(shape, 1)); }

// From an axis of a sample to the same axis of the batch.
std::size_t batch_axis(const Shape& shape, std::int64_t axis) {
  const std::int64_t rank = std::ssize(shape) - 1;
  if (axis < -rank || axis >= rank) {
    reject("samples of shape {} have no axis {}; count from 0, without the batch's axis", describe_sample(shape), axis);
  }
  return static_cast<std::size_t>(1 + (axis < 0 ? axis + rank : axis));
}

// The axes of a tensor from the outermost in memory to the innermost.
AxisOrder order_in_memory(AxisOrder axes, Layout layout) {
  if (layout == Layout::channels_last && axes.size() > 2) std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return axes;
}

std::int64_t count_of(const Shape& shape, AxisOrder::const_iterator first, AxisOrder::const_iterator last) {
  return std::accumulate(first, last, std::int64_t{1},
                         [&](std::int64_t count, std::size_t axis) { return count * shape[axis]; });
}

// Matrix transposes, each of [batch, rows, columns], that take axes from one order in memory to another.
std::vector<Shape> transposes_between(const Shape& shape, AxisOrder from, AxisOrder to) {
  for (AxisOrder* order : {&from, &to}) std::erase_if(*order, [&](std::size_t axis) { return shape[axis] == 1; });
  std::vector<Shape> steps;
  while (from != to) {
    const auto [misplaced, wanted] = std::ranges::mismatch(from, to);
    const auto found = std::find(misplaced, from.end(), *wanted);
    steps.push_back({count_of(shape, from.begin(), misplaced), count_of(shape, misplaced, found),
                     count_of(shape, found, from.end())});
    std::rotate(misplaced, found, from.end());
  }
  return steps;
}

}  // namespace

std::vector<std::string> Concat::describe() const { return {fmt::format("axis {}", axis)}; }

std::vector<std::string> Slice::describe() const {
  return {fmt::format("axis {}", axis), fmt::format("start {}", start)};
}

Signature Concat::infer(const GivenTypes& given) const {
  const TensorType& first = given.input(0, axis + 1);
  TensorType whole = first;
  whole.shape[axis] = 0;
  std::vector<Slot> parts;
  for (std::size_t i = 0; i < given.input_count(); ++i) {
    const Shape& shape = given.input(i).shape;
    TensorType part = first;
    if (shape.size() == first.shape.size()) part.shape[axis] = shape[axis];
    if (shape != part.shape) {
      reject(
          "samples of shape {} and {} cannot be joined along axis {}; give the branches the same length on every other "
          "axis. Pooling rounds odd lengths down",
          describe_sample(first.shape), describe_sample(shape), sample_axis);
    }
    whole.shape[axis] += shape[axis];
    parts.emplace_back(part);
  }
  return {parts, {whole}};
}

Signature Slice::infer(const GivenTypes& given) const {
  const TensorType& whole = given.input(0, axis + 1);
  TensorType part = whole;
  part.shape[axis] = std::min(given.output(0, axis + 1).shape[axis], whole.shape[axis] - start);
  return {{whole}, {part}};
}

void Concat::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  std::int64_t start = 0;
  for (const TensorId part : node.inputs) {
    backward.emit(make_op<Slice>(axis, start), {output_gradient}, {part});
    start += backward.graph().shape(part)[axis];
  }
}

std::vector<RowCopy> row_copies(const AlongAxis& op, const Graph& graph, const Node& node) {
  const TensorType& output = graph.type(node.outputs[0]);
  const AxisOrder order = order_in_memory(row_major_order(output.shape.size()), output.layout);
  const auto cut = std::ranges::find(order, op.axis);
  const std::int64_t rows = count_of(output.shape, order.begin(), cut);
  const std::int64_t inner = count_of(output.shape, cut + 1, order.end());
  const auto width = [&](TensorId id) { return graph.shape(id)[op.axis] * inner; };
  const std::int64_t output_width = width(node.outputs[0]);
  if (const auto* slice = node.as<Slice>()) {
    return {{rows, output_width, slice->start * inner, width(node.inputs[0]), 0, output_width}};
  }

  std::vector<RowCopy> copies;
  std::int64_t start = 0;
  for (const TensorId part : node.inputs) {
    copies.push_back({rows, width(part), 0, width(part), start, output_width});
    start += width(part);
  }
  return copies;
}

TensorId concat(Graph& graph, std::vector<TensorId> parts, std::int64_t axis) {
  const std::size_t along = batch_axis(graph.shape(parts.front()), axis);
  const auto is_channels_last = [&](TensorId part) { return graph.type(part).layout == Layout::channels_last; };
  const Layout layout = std::ranges::any_of(parts, is_channels_last) ? Layout::channels_last : Layout::row_major;
  for (TensorId& part : parts) part = to_layout(graph, part, layout);
  return graph.apply(make_op<Concat>(along, axis), std::move(parts));
}

TensorId transpose(Graph& graph, TensorId x, const Shape& axes) {
  const TensorType& type = graph.type(x);
  AxisOrder sources{0};
  for (const std::int64_t axis : axes) sources.push_back(batch_axis(type.shape, axis));
  if (!std::ranges::is_permutation(sources, row_major_order(type.shape.size()))) {
    reject("axes is {}, but must name each axis of samples of shape {} once, from 0 to {}", to_string(axes),
           describe_sample(type.shape), type.shape.size() - 2);
  }
  const auto steps_to = [&](Layout layout) {
    return transposes_between(type.shape, order_in_memory(row_major_order(type.shape.size()), type.layout),
                              order_in_memory(sources, layout));
  };
  TensorType result{{}, type.dtype};
  for (const std::size_t source : sources) result.shape.push_back(type.shape[source]);
  if (steps_to(Layout::channels_last).size() < steps_to(Layout::row_major).size())
    result.layout = Layout::channels_last;
  for (const Shape& matrices : steps_to(result.layout)) {
    x = to_layout(graph, graph.apply(make_op<View>(), {x}, {matrices, type.dtype}), Layout::channels_last);
  }
  return graph.apply(make_op<View>(), {x}, result);
}

TensorId reshape_samples(Graph& graph, TensorId x, Shape sample) {
  const TensorType& type = graph.type(x);
  const std::int64_t values = element_count(axes_from(type.shape, 1));
  const std::string asked = to_string(sample);
  if (const auto rest = std::ranges::find(sample, -1); rest != sample.end()) {
    *rest = 1;
    *rest = values / element_count(sample);
  }
  if (element_count(sample) != values) {
    reject("shape {} cannot hold the {} values of samples of shape {}; change it, or write -1 for one of its lengths",
           asked, values, describe_sample(type.shape));
  }
  Shape shape = concatenate({type.shape[0]}, sample);
  if (type.layout == Layout::channels_last && shape.size() > 2 && shape[1] == type.shape[1]) {
    return graph.apply(make_op<View>(), {x}, {std::move(shape), type.dtype, type.layout});
  }
  return reshape(graph, x, std::move(shape));
}

}  // namespace tutti::ops
