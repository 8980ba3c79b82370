#include "runtime/ops/upsample.h"

#include "runtime/base/error.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/window.h"

namespace tutti::ops {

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
