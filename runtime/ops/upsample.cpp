#include "runtime/ops/upsample.h"

#include "runtime/base/error.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/window.h"

namespace tutti::ops {

std::vector<std::string> Upsample::describe() const { return {mode == Interpolation::linear ? "linear" : "nearest"}; }

Signature Upsample::infer(const GivenTypes& given) const {
  const TensorType coarse = (is_gradient ? given.output(0, 3) : given.input(0, 3)).with(Layout::channels_last);
  const std::size_t axes = coarse.shape.size();
  const Shape& asked = (is_gradient ? given.input(0, axes) : given.output(0, axes)).shape;
  TensorType fine = coarse;
  for (std::size_t axis = 2; axis < axes; ++axis) fine.shape[axis] *= asked[axis] / coarse.shape[axis];
  return is_gradient ? Signature{{fine}, {coarse}} : Signature{{coarse}, {fine}};
}

void Upsample::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<Upsample>(mode, !is_gradient), {output_gradient}, node.inputs);
}

TensorId upsample(Graph& graph, TensorId x, const Shape& scale, Interpolation mode) {
  TensorType y{graph.shape(x), graph.type(x).dtype, Layout::channels_last};
  const std::size_t axes = spatial_axes(y.shape);
  if (scale.size() != 1 && scale.size() != axes) {
    reject("scale is {}, but for samples of shape {} it must be one number, or [{}]", to_string(scale),
           to_string(axes_from(y.shape, 1)), spatial_axis_names(axes));
  }
  for (std::size_t axis = 0; axis < axes; ++axis) {
    y.shape[axis + 2] = element_count({y.shape[axis + 2], scale[axis % scale.size()]});
  }
  return graph.apply(make_op<Upsample>(mode, false), {to_layout(graph, x, y.layout)}, y);
}

}  // namespace tutti::ops
