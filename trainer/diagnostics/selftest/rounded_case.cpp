#include "trainer/diagnostics/selftest/rounded_case.h"

#include "runtime/ops/control.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/sources.h"
#include "runtime/ops/strided.h"

namespace tutti::selftests {

Graph rounded_case() {
  Graph graph;
  graph.allow_bf16_factors(true);
  const TensorId control = graph.add_tensor(ops::StepControl::type());
  ops::StridedBuilder builder(graph);
  const auto drawn = [&](const Shape& shape) {
    const auto draw = make_op<ops::Random>(ops::Random::Distribution::normal, graph.tensor_count(), 0.0);
    const TensorId flat = graph.apply(draw, {control}, {{1, element_count(shape)}});
    return builder.dense(builder.reshape(builder.whole(flat), shape), DType::f32,
                         shape.size() == 4 ? Layout::channels_last : Layout::row_major);
  };
  const auto add_passes = [&](const OpPointer& forward, const OpPointer& of_input, const OpPointer& of_weight,
                              const Shape& x_shape, const Shape& weight_shape, const Shape& y_shape, bool adds) {
    const TensorId x = drawn(x_shape);
    const TensorId weight = drawn(weight_shape);
    const TensorId bias = drawn({weight_shape[0]});
    const TensorId y = graph.apply(forward, {x, weight, bias}, {y_shape, DType::f32, graph.type(x).layout});
    graph.add_node(of_input, {y, weight}, {drawn(x_shape)}).accumulates[0] = adds;
    graph.add_node(of_weight, {y, x}, {drawn(weight_shape), bias}).accumulates[0] = adds;
  };
  for (const std::int64_t odd : {0, 1}) {
    const std::int64_t rows = 224 + odd;
    const std::int64_t in = 256 - 3 * odd;
    const std::int64_t out = 288 + 5 * odd;
    add_passes(make_op<ops::Linear>(), make_op<ops::LinearInputGradient>(), make_op<ops::LinearWeightGradient>(),
               {rows, in}, {out, in}, {rows, out}, odd == 1);
    const ops::Window window{{3, 3}, {1 + odd, 1 + odd}, {1, 1}, {1, 1}};
    const Shape image{4, 112, 13, 10};
    add_passes(make_op<ops::Convolution>(window, 1), make_op<ops::ConvolutionInputGradient>(window, 1),
               make_op<ops::ConvolutionWeightGradient>(window, 1), image, {96, 112, 3, 3},
               window.output_shape(image, 96), odd == 0);
  }
  return graph;
}

}  // namespace tutti::selftests
