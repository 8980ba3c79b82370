#include "runtime/ops/pooling.h"

#include "runtime/base/error.h"
#include "runtime/ops/layout.h"

namespace tutti::ops {

void Pool::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<PoolGradient>(kind, window), {output_gradient, node.outputs[1]}, node.inputs);
}

TensorId pool(Graph& graph, TensorId x, PoolKind kind, const Window& window) {
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    if (2 * window.padding[axis] > window.kernel[axis]) {
      reject("padding {} is more than half of kernel {}; use less padding", to_string(window.padding),
             to_string(window.kernel));
    }
  }
  const Shape shape = window.output_shape(graph.shape(x), graph.shape(x)[1]);
  x = to_layout(graph, x, Layout::channels_last);
  const TensorId y = graph.add_tensor({shape, graph.type(x).dtype, Layout::channels_last});
  const TensorId winners =
      kind == PoolKind::max ? graph.add_tensor({shape, DType::i32, Layout::channels_last}) : kNoTensor;
  graph.add_node(make_op<Pool>(kind, window), {x}, {y, winners});
  return y;
}

TensorId global_pool(Graph& graph, TensorId x, PoolKind kind) {
  const Shape& shape = graph.shape(x);
  const Shape ones(spatial_axes(shape), 1);
  const Window whole{axes_from(shape, 2), ones, Shape(ones.size(), 0), ones};
  return reshape(graph, pool(graph, x, kind, whole), {shape[0], shape[1]});
}

}  // namespace tutti::ops
