#include "runtime/ops/pooling.h"

#include "runtime/base/error.h"
#include "runtime/ops/layout.h"

namespace tutti::ops {
namespace {

Signature pool_signature(const PoolPass& op, const TensorType& x) {
  const Window& window = op.window;
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    if (2 * window.padding[axis] > window.kernel[axis]) {
      reject("padding {} is more than half of kernel {}; use less padding", to_string(window.padding),
             to_string(window.kernel));
    }
  }
  const TensorType y{window.output_shape(x.shape, x.shape[1]), x.dtype, Layout::channels_last};
  return {{x.with(y.layout)}, {y, only_if(op.kind == PoolKind::max, y.with(DType::i32))}};
}

}  // namespace

std::vector<std::string> PoolPass::describe() const {
  return {kind == PoolKind::max ? "max" : "average", window.describe()};
}

std::vector<std::string> Pool::describe() const {
  std::vector<std::string> settings = PoolPass::describe();
  if (relu) settings.emplace_back("relu");
  return settings;
}

Signature Pool::infer(const GivenTypes& given) const { return pool_signature(*this, given.input(0, 2)); }

Signature PoolGradient::infer(const GivenTypes& given) const {
  const auto [in, out] = pool_signature(*this, given.output(0, 2));
  return {out, in};
}

void Pool::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<PoolGradient>(kind, window), {output_gradient, node.outputs[1]}, node.inputs);
}

TensorId pool(Graph& graph, TensorId x, PoolKind kind, const Window& window) {
  return graph.apply(make_op<Pool>(kind, window), {to_layout(graph, x, Layout::channels_last)});
}

TensorId global_pool(Graph& graph, TensorId x, PoolKind kind) {
  const Shape& shape = graph.shape(x);
  const Shape ones(spatial_axes(shape), 1);
  const Window whole{axes_from(shape, 2), ones, Shape(ones.size(), 0), ones};
  return reshape(graph, pool(graph, x, kind, whole), {shape[0], shape[1]});
}

}  // namespace tutti::ops
