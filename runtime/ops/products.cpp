#include "runtime/ops/products.h"

#include <algorithm>
#include <ranges>

#include "runtime/base/error.h"
#include "runtime/ops/attention.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/matmul.h"
#include "runtime/ops/softmax.h"

namespace tutti::ops {
namespace {

Strided transposed(const Strided& x) { return x.permuted(x.shape.size() == 2 ? AxisOrder{1, 0} : AxisOrder{0, 2, 1}); }

bool lies_by_columns(const Strided& x) {
  const std::int64_t down = std::abs(x.access.strides[x.shape.size() - 2]);
  return down != 0 && down < std::abs(x.access.strides.back());
}

bool repeats_over_batch(const Strided& x) { return x.shape[0] > 1 && x.access.strides[0] == 0; }

Strided batched_product(StridedBuilder& builder, const Strided& a, const Strided& b, DType dtype) {
  const auto factor = [&](const Strided& x) { return builder.dense(lies_by_columns(x) ? transposed(x) : x, dtype); };
  const std::vector factors{factor(a), factor(b)};
  return builder.whole(builder.graph().apply(make_op<MatMul>(lies_by_columns(a), lies_by_columns(b)), factors));
}

// [batch, heads, steps, width] as [batch, steps, 1, groups, heads / groups, width].
Strided as_packed_part(StridedBuilder& builder, const Strided& x, std::int64_t groups, std::int64_t heads) {
  const Shape& shape = x.shape;
  return builder.reshape(x, {shape[0], groups, shape[1] / groups, shape[2], shape[3]})
      .expanded({shape[0], groups, heads / groups, shape[2], shape[3]})
      .permuted({0, 3, 1, 2, 4})
      .with_new_axis(2);
}

Strided times(StridedBuilder& builder, const Strided& x, double factor) {
  return builder.map(x.shape, {x}, builder.dtype(x), [=](ExpressionBuilder& terms, const std::vector<Term>& values) {
    return values[0] * terms.constant(factor);
  });
}

bool needs_gradient(const Graph& graph, TensorId id) {
  std::vector<bool> is_source(graph.tensor_count());
  is_source[id] = true;
  for (const Node& node : graph.nodes() | std::views::reverse) {
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const TensorId y = node.outputs[i];
      if (y == kNoTensor || !is_source[y] || !node.op->is_differentiable(i) || !is_float(graph.type(y).dtype)) continue;
      for (const TensorId input : node.inputs) {
        if (input != kNoTensor) is_source[input] = true;
      }
    }
  }
  return std::ranges::any_of(std::views::iota(0, static_cast<TensorId>(is_source.size())), [&](TensorId source) {
    return is_source[source] && graph.tensor(source).gradient != kNoTensor;
  });
}

// With one entry along each of the first three axes that it repeats over.
TensorId compact_bias(StridedBuilder& builder, const Strided& bias, const Shape& q, DType dtype) {
  Strided compact = bias.expanded({q[0], q[1], q[2], q[2]});
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (compact.access.strides[axis] == 0) compact.shape[axis] = 1;
  }
  return builder.dense(compact, master_dtype(dtype));
}

// The kernel that never stores the scores.
Strided self_attention(StridedBuilder& builder, const AttentionOperands& operands, DType dtype) {
  const auto& [q, k, v, bias, scale, causal] = operands;
  const Shape& shape = q.shape;
  const double gain = scale * std::sqrt(static_cast<double>(shape[3]));
  std::vector<Strided> parts{std::abs(gain - 1) < 1e-12 ? q : times(builder, q, gain), k, v};
  for (Strided& part : parts) part = as_packed_part(builder, part, k.shape[1], shape[1]);

  // They may be the thirds of one projection already.
  Strided packed = parts[0];
  packed.shape[2] = 3;
  packed.access.strides[2] = shape[1] * shape[3];
  for (std::int64_t third = 1; third < 3 && packed.tensor != kNoTensor; ++third) {
    const Access expected{parts[0].access.strides, parts[0].access.offset + third * packed.access.strides[2]};
    if (parts[third].tensor != packed.tensor || parts[third].access != expected) packed.tensor = kNoTensor;
  }
  const AxisOrder order = row_major_order(packed.shape.size());
  if (packed.tensor == kNoTensor || !is_free_of_overlap(packed.shape, packed.access)) {
    packed = builder.concat(parts, 2, dtype, order);
  }
  const TensorId qkv = builder.dense(packed, order, {{shape[0], shape[2], 3 * shape[1] * shape[3]}, dtype});
  const TensorId mask = bias ? compact_bias(builder, *bias, shape, dtype) : kNoTensor;
  return StridedBuilder::over(attention(builder.graph(), qkv, mask, shape[1], causal), shape, {0, 2, 1, 3});
}

}  // namespace

Strided matmul(StridedBuilder& builder, const Strided& a, const Strided& b, const std::optional<Strided>& bias,
               DType dtype) {
  const std::size_t axes = a.shape.size();
  if (b.shape.size() != axes || (axes != 2 && (axes != 3 || a.shape[0] != b.shape[0])) ||
      a.shape.back() != b.shape[axes - 2] || (bias && (axes != 2 || bias->shape != Shape{b.shape[1]}))) {
    reject("the shapes {} and {} cannot be multiplied", to_string(a.shape), to_string(b.shape));
  }
  if (axes == 3 && repeats_over_batch(b)) {
    const Strided rows = builder.reshape(a, {a.shape[0] * a.shape[1], a.shape[2]});
    return builder.reshape(matmul(builder, rows, b.permuted({1, 2}), {}, dtype), {a.shape[0], a.shape[1], b.shape[2]});
  }
  if (axes == 3 && repeats_over_batch(a)) return transposed(matmul(builder, transposed(b), transposed(a), {}, dtype));
  if (axes == 3) return batched_product(builder, a, b, dtype);
  if (!lies_by_columns(a) && (lies_by_columns(b) || b.shape[0] == 1 || b.shape[1] == 1)) {
    const TensorId x = builder.dense(a, dtype);
    const TensorId weight = builder.dense(transposed(b), dtype);
    return builder.whole(linear(builder.graph(), x, weight, bias ? builder.dense(*bias, dtype) : kNoTensor));
  }
  const Strided y = batched_product(builder, a.with_new_axis(0), b.with_new_axis(0), dtype).permuted({1, 2});
  return bias ? builder.apply(math::Function::add, y.shape, {y, *bias}, dtype) : y;
}

Strided attention(StridedBuilder& builder, const AttentionOperands& operands, DType dtype) {
  constexpr std::int64_t kWidestHead = 128;  // that every back end's fast kernel takes
  const auto& [q, k, v, bias, scale, causal] = operands;
  if (q.shape.size() != 4 || k.shape.size() != 4 || v.shape.size() != 4 || q.shape[0] != k.shape[0] ||
      q.shape[1] % k.shape[1] != 0 || q.shape[3] != k.shape[3] ||
      !std::equal(k.shape.begin(), k.shape.end() - 1, v.shape.begin())) {
    reject("the shapes {}, {} and {} do not fit together", to_string(q.shape), to_string(k.shape), to_string(v.shape));
  }
  const std::int64_t queries = q.shape[2];
  const std::int64_t keys = k.shape[2];
  if (queries == keys && k.shape == v.shape && q.shape[3] <= kWidestHead &&
      !(bias && needs_gradient(builder.graph(), bias->tensor))) {
    return self_attention(builder, operands, dtype);
  }
  // The heads that share their keys go into one product.
  const std::int64_t batch = k.shape[0] * k.shape[1];
  const auto matrices = [&](const Strided& x) {
    return builder.reshape(x, {batch, element_count(x.shape) / batch / x.shape[3], x.shape[3]});
  };
  const Shape pairs{q.shape[0], q.shape[1], queries, keys};
  const Strided products = matmul(builder, matrices(times(builder, q, scale)), transposed(matrices(k)), {}, dtype);
  Strided scores = builder.reshape(products, pairs);
  const DType wide = master_dtype(dtype);
  if (bias) scores = builder.apply(math::Function::add, pairs, {scores, *bias}, wide);
  if (causal) {
    const Strided ahead = builder.iota({queries, keys}, {{-1, 1}}, wide);
    scores = builder.map(pairs, {scores, ahead}, wide, [](ExpressionBuilder& terms, const std::vector<Term>& x) {
      return where(call(math::Function::less, terms.constant(0), x[1]), terms.constant(-HUGE_VAL), x[0]);
    });
  }
  const Strided y = matmul(builder, matrices(softmax(builder, scores, 3, true)), matrices(v), {}, dtype);
  return builder.reshape(y, {q.shape[0], q.shape[1], queries, v.shape[3]});
}

}  // namespace tutti::ops
