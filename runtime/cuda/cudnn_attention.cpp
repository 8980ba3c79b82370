#include "runtime/cuda/cudnn_attention.h"

#include <limits>

// cuDNN's single operation for attention has no causal mask as of 9.19. It knows attention by the pattern of small
// operations that its own front end emits, so keep these as they are, even those that change no value.
namespace tutti::cuda {
namespace {

using Op = ops::AttentionPass;
using Tensor = CudnnGraph::Tensor;
using Type = CudnnGraph::Type;
enum Part : std::uint8_t { kQueries, kKeys, kValues };

struct Pattern {
  const ops::AttentionSizes& size;
  CudnnGraph graph = {};
  Type pairs = CudnnGraph::packed({size.samples, size.heads, size.steps, size.steps});
  Type per_query = CudnnGraph::packed({size.samples, size.heads, size.steps, 1});
  Type packed_heads = CudnnGraph::packed({size.samples, size.heads, size.steps, size.head_width});
  Type like_y = heads_in(size.width);
  Type projection = heads_in(3 * size.width);
  Tensor scale = graph.constant(static_cast<float>(size.scale));
  Tensor queries = part(CudnnPlace::input, kQueries, projection);
  Tensor keys_across = part(CudnnPlace::input, kKeys, projection.transposed());

  [[nodiscard]] Type heads_in(std::int64_t row) const {
    return {packed_heads.sizes, {size.steps * row, size.head_width, row, 1}, CUDNN_DATA_BFLOAT16};
  }

  // Of qkv or its gradient, both of which are operand 0.
  Tensor part(CudnnPlace::Kind kind, Part part, const Type& type) {
    return graph.tensor(type, {kind, 0, static_cast<std::size_t>(part * size.width) * size_of(DType::bf16)});
  }

  Tensor scores() {
    return graph.map(CUDNN_POINTWISE_MUL, {graph.multiply(queries, keys_across, graph.tensor(pairs)), scale});
  }

  Tensor masked(Tensor x) {
    if (!size.causal) return x;
    Tensor query = graph.map(CUDNN_POINTWISE_GEN_INDEX, {x}, graph.tensor(pairs.of(CUDNN_DATA_INT32)), 2);
    Tensor key = graph.map(CUDNN_POINTWISE_GEN_INDEX, {x}, graph.tensor(pairs.of(CUDNN_DATA_INT32)), 3);
    Tensor seen = graph.map(CUDNN_POINTWISE_CMP_GE, {query, key}, graph.tensor(pairs.of(CUDNN_DATA_BOOLEAN)));
    return graph.map(CUDNN_POINTWISE_BINARY_SELECT, {x, graph.constant(-std::numeric_limits<float>::infinity()), seen});
  }

  Tensor by_key(Tensor x) { return graph.reshape(x, graph.tensor(pairs.transposed().of(CUDNN_DATA_BFLOAT16))); }
};

}  // namespace

bool suits_cudnn(const ops::AttentionSizes& size) {
  // Older versions need detours: before 9.10 in the pattern, and up to 9.15.0 for a ragged last block of keys.
  const std::size_t version = cudnnGetVersion();
  if (version < 91000 || (version <= 91500 && size.steps % 128 != 0)) return false;
  return size.head_width % 8 == 0 && size.head_width <= 128 && size.steps >= 64 &&
         3 * size.samples * size.steps * size.width <= std::numeric_limits<int>::max();
}

CudnnGraph attention_graph(const ops::AttentionSizes& size) {
  Pattern p{size};
  CudnnGraph& graph = p.graph;
  Tensor scores = p.masked(p.scores());
  Tensor peaks = graph.reduce(CUDNN_REDUCE_TENSOR_MAX, scores, graph.tensor(p.per_query));
  Tensor powers = graph.map(CUDNN_POINTWISE_EXP, {graph.map(CUDNN_POINTWISE_SUB, {scores, peaks})});
  Tensor totals = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, powers, graph.tensor(p.per_query));
  Tensor logs = graph.map(CUDNN_POINTWISE_LOG, {totals});
  graph.map(CUDNN_POINTWISE_ADD, {peaks, logs}, graph.tensor(p.per_query, {CudnnPlace::output, 1}));
  Tensor weights = graph.map(CUDNN_POINTWISE_DIV, {powers, totals}, graph.tensor(p.pairs.of(CUDNN_DATA_BFLOAT16)));
  Tensor values = p.part(CudnnPlace::input, kValues, p.projection);
  graph.multiply(weights, values, graph.tensor(p.like_y, {CudnnPlace::output, 0}));
  return std::move(graph);
}

CudnnGraph attention_gradient_graph(const ops::AttentionSizes& size) {
  Pattern p{size};
  CudnnGraph& graph = p.graph;
  Tensor values_across = p.part(CudnnPlace::input, kValues, p.projection.transposed());
  Tensor y = graph.tensor(p.like_y, {CudnnPlace::input, Op::kY});
  Tensor log_sums = graph.tensor(p.per_query, {CudnnPlace::input, Op::kLogSums});
  Tensor dy = graph.tensor(p.like_y, {CudnnPlace::input, Op::kDy});
  const auto gradient_of = [&](Part part) { return p.part(CudnnPlace::output, part, p.projection); };

  Type products = p.packed_heads;
  products.strides[2] = size.width;
  Tensor terms = graph.map(CUDNN_POINTWISE_MUL, {dy, y}, graph.tensor(products));
  Tensor sums = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, terms, graph.tensor(p.per_query));
  Tensor no_dropout = graph.constant(1);
  Tensor deltas = graph.map(CUDNN_POINTWISE_MUL, {sums, no_dropout}, graph.in_workspace(p.per_query));

  Tensor logs = p.masked(graph.map(CUDNN_POINTWISE_SUB, {p.scores(), log_sums}));
  Tensor weights = graph.map(CUDNN_POINTWISE_EXP, {logs});
  graph.multiply(p.by_key(weights), dy, gradient_of(kValues));

  Tensor dweights = graph.multiply(dy, values_across, graph.tensor(p.pairs));
  Tensor centred = graph.map(CUDNN_POINTWISE_SUB, {dweights, deltas});
  Tensor slopes = graph.map(CUDNN_POINTWISE_MUL, {graph.map(CUDNN_POINTWISE_MUL, {centred, weights}), p.scale});
  graph.multiply(p.by_key(slopes), p.queries, gradient_of(kKeys));

  Tensor keys = graph.reshape(p.keys_across, graph.tensor(p.projection.of(CUDNN_DATA_FLOAT)));
  Tensor wide = graph.multiply(slopes, keys, graph.in_workspace(p.packed_heads));
  graph.map(CUDNN_POINTWISE_IDENTITY, {wide}, gradient_of(kQueries));
  return std::move(graph);
}

}  // namespace tutti::cuda
