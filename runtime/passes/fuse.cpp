#include "runtime/passes/fuse.h"

#include <algorithm>

#include "runtime/ops/batch_norm.h"
#include "runtime/ops/cast.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/embedding.h"
#include "runtime/ops/epilogue.h"
#include "runtime/ops/group_norm.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/map.h"
#include "runtime/ops/pooling.h"
#include "runtime/ops/sequence.h"
#include "runtime/passes/fuse_maps.h"
#include "runtime/passes/rewriter.h"
#include "runtime/passes/usage.h"

// Each rule leaves a graph that computes what it did before, whether or not any other rule applies.
namespace tutti {
namespace {

using namespace ops;
using math::ActivationKind;

template <class OpType>
bool is(const Node* node) {
  return node != nullptr && node->as<OpType>() != nullptr;
}

template <class OpType>
bool is(const Node* node, decltype(OpType::kind) kind) {
  return is<OpType>(node) && node->as<OpType>()->kind == kind;
}

bool is_sum_of_two(const Node& node) { return is<Sum>(&node) && node.inputs.size() == 2 && node.accumulates.none(); }

template <class OpType>
bool has_relu(const Node* node) {
  return is<OpType>(node) && node->as<OpType>()->relu;
}

// Gives false if the node's op is none of these.
template <class... OpTypes>
bool add_relu(Node& node) {
  const auto add = [&]<class OpType>(const OpType* op) {
    if (op == nullptr) return false;
    OpType fused = *op;
    fused.relu = true;
    node.op = make_op<OpType>(fused);
    return true;
  };
  return (add(node.as<OpTypes>()) || ...);
}

// `fused` does the work of both nodes in the second's place, where all its inputs exist.
bool merge(Rewriter& rewriter, Node& first, Node& second, Node fused) {
  if (!rewriter.can_move(first, second)) return false;
  fused.outputs[0] = second.outputs[0];
  rewriter.remove(first);
  rewriter.replace(second, std::move(fused));
  return true;
}

// For a node whose work its neighbours have taken over.
void bypass(Rewriter& rewriter, Node& node) {
  rewriter.redirect(node.outputs[0], node.inputs[0]);
  rewriter.remove(node);
}

// What gives a tensor to its only reader, perhaps through a cast.
struct Source {
  Node* node;
  Node* cast = nullptr;

  Source(const Rewriter& rewriter, TensorId id) : node(rewriter.sole_feeder(id)) {
    if (!is<Cast>(node)) return;
    cast = node;
    node = rewriter.sole_feeder(cast->inputs[0]);
  }
};

template <class OpType>
Node with_mean(Node node, TensorId mask) {
  Lookup lookup = node.as<OpType>()->lookup;
  lookup.mean = true;
  node.op = make_op<OpType>(lookup);
  node.inputs[OpType::kMask] = mask;
  return node;
}

// mean_over_time(embedding(ids)) never stores the rows. A cast between the two moves behind the mean.
void mean_into_lookup(Rewriter& rewriter, Node& mean) {
  if (!is<MeanOverTime>(&mean)) return;
  const auto [lookup, cast] = Source(rewriter, mean.inputs[0]);
  if (!is<Embedding>(lookup)) return;
  const TensorId mask = mean.inputs[1];
  Node fused = with_mean<Embedding>(*lookup, mask);
  if (cast == nullptr) {
    merge(rewriter, *lookup, mean, fused);
    return;
  }
  const Node* const masker = rewriter.writer(mask);
  if ((masker != nullptr && masker > cast) || !rewriter.can_move(*lookup, *cast)) return;
  Graph& graph = rewriter.graph();
  fused.outputs = {graph.add_tensor(graph.type(mean.outputs[0]).with(graph.type(fused.outputs[0]).dtype))};
  rewriter.replace(mean, {cast->op, fused.outputs, mean.outputs, mean.layer, {}});
  rewriter.replace(*cast, fused);
  rewriter.remove(*lookup);
}

// The same backwards: a sample's ids share one row of values.
void mean_gradient_into_touched_rows(Rewriter& rewriter, Node& touched) {
  if (!is<TouchedRows>(&touched) || rewriter.is_exposed(touched.outputs[0])) return;
  const auto [mean, cast] = Source(rewriter, touched.inputs[TouchedRows::kDy]);
  if (!is<MeanOverTimeGradient>(mean) || !rewriter.can_move(*mean, cast == nullptr ? touched : *cast)) return;
  Graph& graph = rewriter.graph();
  const TensorId values = touched.outputs[0];
  const TensorType rows = graph.type(mean->inputs[0]).with(graph.type(values).dtype);
  Node fused = with_mean<TouchedRows>(touched, mean->inputs[1]);
  fused.inputs[TouchedRows::kDy] = cast == nullptr ? mean->inputs[0] : graph.add_tensor(rows);
  fused.outputs[0] = graph.add_tensor(rows);
  if (cast != nullptr) {
    Node widen = *mean;
    widen.op = cast->op;
    widen.inputs.resize(1);
    widen.outputs = {fused.inputs[TouchedRows::kDy]};
    rewriter.replace(*cast, widen);
  }
  rewriter.remove(*mean);
  rewriter.replace(touched, fused);
  rewriter.redirect(values, fused.outputs[0]);
}

// max_pool(relu(x)) is relu(max_pool(x)), which works on the smaller tensor. The pool's winners then say where the
// ReLU clipped, so neither pass needs the larger tensor again.
void relu_into_next_max_pool(Rewriter& rewriter, Node& pool) {
  if (!is<Pool>(&pool, PoolKind::max)) return;
  const TensorId y = pool.inputs[0];
  Node* const relu = rewriter.writer(y);
  if (!is<Activation>(relu, ActivationKind::relu) || rewriter.is_exposed(y)) return;
  Node* gradient = nullptr;
  for (Node* reader : rewriter.readers(y)) {
    if (reader == &pool) continue;
    if (!is<ActivationGradient>(reader, ActivationKind::relu)) return;
    gradient = reader;
  }
  Node fused = pool;
  fused.inputs = relu->inputs;
  add_relu<Pool>(fused);
  if (merge(rewriter, *relu, pool, fused) && gradient != nullptr) bypass(rewriter, *gradient);
}

// batch_norm(x) + residual
void sum_into_batch_norm(Rewriter& rewriter, Node& sum) {
  if (!is_sum_of_two(sum) || sum.is_backward) return;
  for (const std::size_t term : {0, 1}) {
    Node* const norm = rewriter.sole_feeder(sum.inputs[term]);
    if (!is<BatchNorm>(norm) || has_relu<BatchNorm>(norm) || norm->inputs[BatchNorm::kResidual] != kNoTensor) continue;
    Node fused = *norm;
    fused.inputs[BatchNorm::kResidual] = sum.inputs[1 - term];
    if (merge(rewriter, *norm, sum, fused)) return;
  }
}

// These ops' kernels can clip what they write, and their gradients do not read it.
void relu_into_producer(Rewriter& rewriter, Node& relu) {
  if (!is<Activation>(&relu, ActivationKind::relu)) return;
  Node* const producer = rewriter.sole_feeder(relu.inputs[0]);
  if (producer == nullptr || is<Pool>(producer, PoolKind::average)) return;
  Node fused = *producer;
  if (add_relu<Linear, Convolution, BatchNorm, GroupNorm, Pool>(fused)) merge(rewriter, *producer, relu, fused);
}

// After a residual sum the mask must come from y, and the residual needs the masked gradient too. So the norm's
// gradient takes the ReLU's place, and gives both.
void mask_in_residual_norm_gradient(Rewriter& rewriter, Node& relu_gradient, Node& norm_gradient) {
  if (!rewriter.can_move(norm_gradient, relu_gradient)) return;
  Node fused = norm_gradient;
  fused.inputs[BatchNormGradient::kDy] = relu_gradient.inputs[0];
  fused.inputs[BatchNormGradient::kY] = relu_gradient.inputs[1];
  fused.outputs.push_back(relu_gradient.outputs[0]);
  rewriter.remove(norm_gradient);
  rewriter.replace(relu_gradient, fused);
}

// The gradient of a ReLU that has gone into its producer. A pool's winners already leave out what was clipped, and a
// norm's gradient can work the mask out from x.
void relu_gradient_into_producers(Rewriter& rewriter, Node& gradient) {
  if (!is<ActivationGradient>(&gradient, ActivationKind::relu)) return;
  const Node* const producer = rewriter.writer(gradient.inputs[1]);
  if (producer == nullptr || is<Activation>(producer)) return;
  gradient.layer = producer->layer;
  if (is<Pool>(producer)) return bypass(rewriter, gradient);
  const auto* batch_norm = producer->as<BatchNorm>();
  if (batch_norm != nullptr ? !batch_norm->training : !is<GroupNorm>(producer)) return;

  // A norm's gradient nodes are those that read the statistics that it saved.
  const std::vector<Node*> norm_gradients = rewriter.readers(producer->outputs[1]);
  if (batch_norm != nullptr && producer->inputs[BatchNorm::kResidual] != kNoTensor) {
    if (!batch_norm->sync && !norm_gradients.empty())
      mask_in_residual_norm_gradient(rewriter, gradient, *norm_gradients[0]);
    return;
  }
  for (Node* norm_gradient : norm_gradients) {
    add_relu<BatchNormGradientSums, BatchNormGradient, GroupNormGradient>(*norm_gradient);
  }
  bypass(rewriter, gradient);
}

// A linear layer's 16-bit product writes its parameters' fp32 gradients itself.
void cast_into_weight_gradient(Rewriter& rewriter, Node& cast) {
  if (!is<Cast>(&cast)) return;
  const Graph& graph = rewriter.graph();
  const TensorId narrow = cast.inputs[0];
  const TensorId gradient = cast.outputs[0];
  Node* const product = rewriter.sole_feeder(narrow);
  if (!is<LinearWeightGradient>(product) || graph.tensor(gradient).place.region != Region::gradients ||
      graph.shape(narrow) != graph.shape(gradient) || !rewriter.can_move(cast, *product)) {
    return;
  }
  Node fused = *product;
  const std::size_t output = fused.outputs[0] == narrow ? 0 : 1;
  fused.outputs[output] = gradient;
  fused.accumulates[output] = cast.accumulates[0];
  rewriter.remove(cast);
  rewriter.replace(*product, fused);
}

// cuBLASLt's GELU is too coarse for fp32.
bool can_be_epilogue(const Graph& graph, const Node& product, const Node& next, bool is_read_later) {
  const bool in_16_bits = is_half(graph.type(next.inputs[0]).dtype);
  if (is<LinearInputGradient>(&product)) {
    return !is_read_later && in_16_bits && is<ActivationGradient>(&next, ActivationKind::tanh_gelu);
  }
  if (!is<Linear>(&product) || has_relu<Linear>(&product)) return false;
  return (in_16_bits && is<Activation>(&next, ActivationKind::tanh_gelu)) || (!is_read_later && is_sum_of_two(next));
}

// On a GPU, a linear op's product takes in the residual sum or the tanh GELU that comes right after it.
void epilogue_into_product(Rewriter& rewriter, Node& next) {
  const TensorId link = next.inputs.empty() ? kNoTensor : next.inputs[0];
  Node* const product = rewriter.writer(link);
  if (product == nullptr || product + 1 != &next || product->accumulates.any()) return;
  const bool is_read_later = rewriter.sole_feeder(link) == nullptr;
  if (!can_be_epilogue(rewriter.graph(), *product, next, is_read_later)) return;
  Node fused = *product;
  fused.op = make_op<ProductWithEpilogue>(product->op, next.op);
  fused.inputs.resize(ProductWithEpilogue::kOther, kNoTensor);
  fused.inputs.push_back(next.inputs.size() > 1 ? next.inputs[1] : kNoTensor);
  fused.outputs.push_back(is_read_later ? link : kNoTensor);
  merge(rewriter, *product, next, fused);
}

// In earlier + later, the kernel that has just made `later` adds to `earlier` instead. Unlike the rules above, this
// overwrites a tensor, and so must know when each is last used under any view.
void sum_into_accumulation(Graph& graph, std::span<const TensorId> kept) {
  std::vector<Node>& nodes = graph.nodes();
  const Usage usage(graph, kept);
  const auto is_in_arena = [&](TensorId id) { return graph.tensor(id).place.region == Region::arena; };
  for (std::size_t index = 1; index < nodes.size(); ++index) {
    Node& sum = nodes[index];
    if (!is_sum_of_two(sum)) continue;
    const TensorId earlier = sum.inputs[0];
    // A Map takes its output for flat memory, so views may lie between it and the sum.
    const TensorId later = usage[sum.inputs[1]].storage;
    std::size_t first = index - 1;
    TensorId link = sum.inputs[1];
    for (; first > 0 && is<View>(&nodes[first]) && nodes[first].outputs[0] == link && usage[link].reads == 1; --first) {
      link = nodes[first].inputs[0];
    }
    Node& writer = nodes[first];
    // A sum that added to `earlier` would take its terms in another order.
    if (!writer.op->can_accumulate() || writer.accumulates[0] || is<Sum>(&writer)) continue;
    if (writer.outputs[0] != later || link != later || usage[later].reads != 1) continue;
    if (first + 1 < index && !is<Map>(&writer)) continue;
    const TensorId storage = usage[earlier].storage;
    const auto shares_storage = [&](TensorId id) { return id != kNoTensor && usage[id].storage == storage; };
    if (!is_in_arena(storage) || !is_in_arena(later) || !is_in_arena(sum.outputs[0]) ||
        usage[storage].last_use != index || std::ranges::any_of(writer.inputs, shares_storage)) {
      continue;
    }
    writer.outputs[0] = earlier;
    writer.accumulates[0] = true;
    for (std::size_t view = first + 1; view < index; ++view) nodes[view].inputs = {earlier};
    sum.op = make_op<View>();
    sum.inputs = {earlier};
    writer.is_fused = sum.is_fused = true;
  }
}

}  // namespace

void fuse(Graph& graph, const FuseOptions& options) {
  for (const Rewriter::Rule rule :
       {mean_into_lookup, mean_gradient_into_touched_rows, relu_into_next_max_pool, sum_into_batch_norm,
        relu_into_producer, relu_gradient_into_producers, cast_into_weight_gradient}) {
    Rewriter::apply(rule, graph, options.kept);
  }
  decompose(graph);
  fuse_maps(graph, options.kept, MapFusion::final);
  sum_into_accumulation(graph, options.kept);
  if (!options.is_host) Rewriter::apply(epilogue_into_product, graph, options.kept);
}

// A view runs no kernel, but counts as a reader.
void keep_to_end(Graph& graph, const std::vector<TensorId>& kept) {
  for (const TensorId id : kept) graph.apply(make_op<View>(), {id}, graph.type(id));
}

}  // namespace tutti
