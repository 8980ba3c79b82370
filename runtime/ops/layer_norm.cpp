#include "runtime/ops/layer_norm.h"

#include "runtime/ops/layout.h"

namespace tutti::ops {
namespace {

struct LayerNormTypes {
  TensorType x, features, saved;

  explicit LayerNormTypes(const TensorType& input)
      : x(input.with(Layout::row_major)),
        features(x.master({x.shape.back()})),
        saved(x.master({x.count() / x.shape.back(), 2})) {}
};

TensorType perhaps_narrowed(const TensorType& x, DType given) {
  return x.dtype == DType::f32 && is_half(given) ? x.with(given) : x;
}

}  // namespace

Signature LayerNorm::infer(const GivenTypes& given) const {
  const LayerNormTypes types(given.input(0, 1));
  return {{types.x, types.features, optional(types.features)},
          {perhaps_narrowed(given.input(0), narrowed_to), types.saved}};
}

Signature LayerNormGradient::infer(const GivenTypes& given) const {
  const LayerNormTypes types(given.input(kX, 1));
  return {{perhaps_narrowed(types.x, given.input(kDy).dtype), types.x, types.features, types.saved},
          {optional(types.x), types.features, optional(types.features)}};
}

void LayerNorm::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<LayerNormGradient>(), {output_gradient, node.inputs[0], node.inputs[1], node.outputs[1]},
                node.inputs);
}

TensorId layer_norm(Graph& graph, TensorId x, TensorId weight, TensorId bias, double eps) {
  return graph.apply(make_op<LayerNorm>(eps), {to_layout(graph, x, Layout::row_major), weight, bias});
}

}  // namespace tutti::ops
