#include "trainer/diagnostics/selftest/strided_case.h"

#include "runtime/ops/attention.h"
#include "runtime/ops/control.h"
#include "runtime/ops/layer_norm.h"
#include "runtime/ops/matmul.h"
#include "runtime/ops/sources.h"
#include "runtime/ops/strided.h"

namespace tutti::selftests {
namespace {

using math::Combine;
using math::Function;
using ops::Strided;
using Distribution = ops::Random::Distribution;

class StridedCase {
 public:
  explicit StridedCase(DType dtype) : dtype_(dtype) {
    add_functions();
    add_reductions();
    add_indexing();
    add_products();
    add_narrowing_norm();
    add_attention();
    auto bytes = std::make_shared<std::vector<std::byte>>(101 * size_of(dtype));
    for (std::size_t i = 0; i < bytes->size(); ++i) bytes->at(i) = static_cast<std::byte>(0x38 + i % 7);
    graph.apply(make_op<ops::Constant>(bytes), {}, {{101}, dtype});
  }

  Graph graph;

 private:
  Strided drawn(const Shape& shape, Distribution distribution = Distribution::normal) {
    const bool is_bool = distribution == Distribution::bernoulli;
    const TensorId y =
        graph.apply(make_op<ops::Random>(distribution, graph.tensor_count(), 0.4), {control_},
                    {{shape[0], element_count(shape) / shape[0]}, is_bool ? DType::u8 : master_dtype(dtype_)});
    const Strided values = builder_.reshape(builder_.whole(y), shape);
    return is_bool ? values : builder_.cast(values, dtype_);
  }

  Strided index(const Shape& shape, double end) {
    return builder_.map(shape, {drawn(shape, Distribution::uniform)}, DType::i32, [=](auto& terms, const auto& x) {
      return call(Function::trunc, x[0] * terms.constant(end - 0.5));
    });
  }

  void add_functions() {
    const Shape shape{5, 67};
    // From 0.25 to 0.75, where all but acosh are tame.
    const Strided x =
        builder_.map(shape, {drawn(shape, Distribution::uniform)}, dtype_,
                     [](auto& terms, const auto& u) { return u[0] * terms.constant(0.5) + terms.constant(0.25); });
    const Strided large =
        builder_.apply(Function::exp, shape, {drawn({67, 5}, Distribution::uniform).permuted({1, 0})}, dtype_);
    const Strided mask = drawn({5, 1}, Distribution::bernoulli);
    // 16-bit values go through the functions of fp32, and a GPU compiles a kernel for each.
    const int step = is_half(dtype_) ? 12 : 1;
    for (auto id = static_cast<int>(Function::negate); id < static_cast<int>(Function::where); id += step) {
      const auto function = static_cast<Function>(id);
      std::vector operands{function == Function::acosh ? large : x, large};
      operands.resize(math::arity_of(function));
      builder_.apply(function, shape, operands, dtype_);
    }
    builder_.apply(Function::where, shape, {mask, x, builder_.iota(shape, {{3, -1}, 2}, DType::i32)}, dtype_);
    builder_.dense(drawn({24, 16}).permuted({1, 0}), dtype_);
    builder_.pad(builder_.concat({x, large}, 1, dtype_), {7, 134}, {1, 0});
  }

  void add_reductions() {
    const Strided x = drawn({301, 3, 40}, Distribution::uniform);
    for (const Shape& kept : {Shape{1, 1, 1}, Shape{1, 3, 1}, Shape{1, 1, 40}, Shape{301, 3, 1}}) {
      for (const Combine combine : {Combine::sum, Combine::max}) builder_.reduce(combine, x, kept, dtype_);
    }
  }

  void add_indexing() {
    const Strided x = drawn({2, 90, 16});
    for (const Shape& shape : {Shape{1, 90, 1}, Shape{2, 90, 16}}) {
      builder_.gather(x, index(shape, 90), 1);
      builder_.scatter(Combine::sum, x, index(shape, 2), 1, 2);
      builder_.scatter(Combine::max, x, index(shape, 40), 1, 41);
    }
    builder_.cumulative_sum(x, 1);
    builder_.argsort(x, 1, true);
  }

  void add_products() {
    for (const std::int64_t side : {13, 32}) {
      const TensorId wide = builder_.dense(drawn({3, side, 24}), dtype_);
      const TensorId tall = builder_.dense(drawn({3, 24, side}), dtype_);
      for (const bool a : {false, true}) {
        for (const bool b : {false, true}) graph.apply(make_op<ops::MatMul>(a, b), {a ? tall : wide, b ? wide : tall});
      }
    }
  }

  void add_narrowing_norm() {
    const DType wide = master_dtype(dtype_);
    const TensorId x = builder_.dense(drawn({70, 24}), wide);
    const TensorId weight = builder_.dense(drawn({24}), wide);
    const Node forward = graph.add_node(make_op<ops::LayerNorm>(1e-5, dtype_), {x, weight, weight});
    graph.add_node(make_op<ops::LayerNormGradient>(), {forward.outputs[0], x, weight, forward.outputs[1]});
  }

  void add_attention() {
    const std::int64_t steps = is_half(dtype_) ? 37 : 29;  // or it would count as a slow fallback from cuDNN
    const Shape pairs{2, 1, steps, steps};
    const Strided bias = builder_.apply(
        Function::where, pairs,
        {drawn(pairs, Distribution::bernoulli), drawn(pairs), builder_.full({}, -HUGE_VAL, master_dtype(dtype_))},
        master_dtype(dtype_));
    const Node forward =
        graph.add_node(make_op<ops::Attention>(2, false),
                       {builder_.dense(drawn({2, steps, 48}), dtype_), builder_.dense(bias, master_dtype(dtype_))});
    const TensorId dy = builder_.dense(drawn({2, steps, 16}), dtype_);
    graph.apply(make_op<ops::AttentionGradient>(2, false),
                {forward.inputs[0], forward.inputs[1], forward.outputs[0], forward.outputs[1], dy});
  }

  DType dtype_;
  TensorId control_ = graph.add_tensor(ops::StepControl::type());
  ops::StridedBuilder builder_{graph};
};

}  // namespace

Graph strided_case(DType dtype) { return StridedCase(dtype).graph; }

}  // namespace tutti::selftests
