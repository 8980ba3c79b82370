#include "runtime/ops/loss.h"

#include "runtime/ops/layout.h"

namespace tutti::ops {
namespace {

bool is_image(const Shape& output) { return output.size() > 3; }
std::size_t class_axis(const Shape& output) { return is_image(output) ? 1 : output.size() - 1; }

}  // namespace

std::int64_t class_count(const Shape& output) { return output[class_axis(output)]; }

TensorType target_type(const TensorType& output, LossKind kind) {
  if (kind != LossKind::cross_entropy) return {output.shape, output.dtype};
  Shape positions = output.shape;
  positions.erase(positions.begin() + static_cast<std::ptrdiff_t>(class_axis(positions)));
  return {positions, DType::i32};
}

TensorId loss_input(Graph& graph, TensorId output, LossKind kind) {
  const bool per_pixel = kind == LossKind::cross_entropy && is_image(graph.shape(output));
  return to_layout(graph, output, per_pixel ? Layout::channels_last : Layout::row_major);
}

TensorId loss(Graph& graph, TensorId output, TensorId target, TensorId control, TensorId totals,
              const LossSettings& settings, bool with_gradient) {
  const TensorId gradient = with_gradient ? graph.add_tensor(graph.type(output)) : kNoTensor;
  graph.add_node(make_op<Loss>(settings), {output, target, control}, {gradient, totals});
  return gradient;
}

}  // namespace tutti::ops
