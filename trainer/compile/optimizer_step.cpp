#include "trainer/compile/optimizer_step.h"

#include "runtime/ops/elementwise.h"
#include "runtime/ops/update.h"
#include "trainer/compile/whole_tensor_step.h"

namespace tutti {
namespace {

// Covers `values` of the flat parameters, counting from its start.
std::vector<ops::UpdateSegment> update_segments(const ReplicaLayout& layout, Range values) {
  std::vector<ops::UpdateSegment> segments;
  for (const StateTensor& tensor : layout.state.tensors()) {
    if (tensor.place.region != Region::parameters) continue;
    const std::size_t end_byte = tensor.place.offset + round_up(tensor.type.bytes(), kAlignment);
    const auto end =
        std::min(static_cast<std::int64_t>(end_byte / size_of(tensor.type.dtype)), values.end) - values.begin;
    const std::int64_t begin = segments.empty() ? 0 : segments.back().values.end;
    if (end <= begin) continue;
    const Treatment& own = layout.treatments.at(tensor.name);
    if (!segments.empty() && segments.back().weight_decay == own.weight_decay &&
        segments.back().rate_scale == own.rate_scale) {
      segments.back().values.end = end;
    } else {
      segments.push_back({{begin, end}, own.weight_decay, own.rate_scale});
    }
  }
  // Padding after the last tensor.
  if ((segments.empty() ? 0 : segments.back().values.end) < values.size()) {
    segments.push_back({{segments.empty() ? 0 : segments.back().values.end, values.size()}, 0});
  }
  return segments;
}

// What adds up to the gradient of these values. A sum that was taken lies in the first term's place.
std::vector<TensorId> gradient_terms(ReplicaGraph& graph, Range values, bool is_summed) {
  std::vector<TensorId> terms(is_summed ? 1 : graph.layout.sharers());
  for (std::size_t i = 0; i < terms.size(); ++i) {
    terms[i] = graph.flat({Region::gradients, i * graph.layout.flat_bytes()}, values);
  }
  return terms;
}

// Leaves the gradients summed. No other rank reads these values of them meanwhile.
TensorId add_squared_norm(ReplicaGraph& graph, bool is_summed) {
  const ReplicaLayout& layout = graph.layout;
  std::vector<Range> counted = layout.updated;
  if (is_summed && layout.shares_dense && !layout.is_sharded) {
    // Every node has all of the sum, and each value must count once.
    counted = {blocked_share_of(layout.values(layout.flat_bytes()), layout.values(kAlignment), layout.place.rank,
                                layout.place.ranks)};
  }
  const TensorId total = graph.fixed(layout.exchange.squared_norm);
  std::vector<TensorId> parts;
  for (const Range values : counted) {
    const TensorId sum = graph.flat({Region::gradients}, values);
    if (!is_summed) graph.add_node(make_op<ops::Sum>(), gradient_terms(graph, values, false), {sum});
    parts.push_back(counted.size() == 1 ? total : graph.add_tensor(graph.type(total)));
    graph.add_node(make_op<ops::SquaredNorm>(), {sum}, {parts.back()});
  }
  if (parts.size() > 1) graph.add_node(make_op<ops::Sum>(), parts, {total});
  if (layout.splits_update()) graph.sum_over_ranks(total);
  return total;
}

void add_dense_update(ReplicaGraph& graph, TensorId totals, TensorId squared_norm, bool is_summed) {
  const ReplicaLayout& layout = graph.layout;
  const OptimizerSpec& optimizer = graph.spec.optimizer;
  const TensorId norms = graph.fixed(layout.splits_update() ? layout.exchange.own_norms : layout.exchange.norms);
  Range moments;
  for (std::size_t index = 0; index < layout.updated.size(); ++index) {
    const Range values = layout.updated[index];
    moments = {moments.end, moments.end + values.size()};
    ops::Update update;
    update.settings = optimizer.rule;
    update.segments = update_segments(layout, values);
    update.gradient_divisor = layout.gradient_divisor;
    update.clip_norm = optimizer.clip_norm.value_or(0);
    std::vector<TensorId> inputs{graph.control, totals, optimizer.clip_norm ? squared_norm : kNoTensor};
    for (const TensorId term : gradient_terms(graph, values, is_summed)) inputs.push_back(term);
    std::vector outputs{graph.flat({Region::parameters}, values), kNoTensor, kNoTensor, norms};
    for (std::size_t i = 0; i < graph.moment_count(); ++i) {
      outputs[i + 1] = graph.flat({Region::moments, i * layout.moment_bytes()}, moments);
    }
    graph.add_node(make_op<ops::Update>(update), inputs, outputs).accumulates[3] = index > 0;
    if (!layout.is_sharded) continue;
    graph.add_node(graph.among_members<ops::GatherParts>(false, index + 1 < layout.updated.size()), {},
                   {graph.flat({Region::parameters}, layout.buckets[index])});
  }
}

// For mixed precision in fp16. Gives the totals that the update must use.
TensorId add_loss_scaling(ReplicaGraph& graph, const Tensor& totals, TensorId squared_norm) {
  const TensorId for_update = graph.add_tensor(totals.type);
  const TensorId scale = graph.loss_scale();
  graph.add_node(make_op<ops::AdaptLossScale>(), {squared_norm}, {for_update, graph.fixed(totals), scale});
  graph.add_node(make_op<ops::Sum>(), {scale}, {graph.fixed(graph.layout.exchange.loss_scale)});
  return for_update;
}

}  // namespace

void add_guard(ReplicaGraph& graph, const Tensor& totals, TensorId squared_norm) {
  const Tensor& earlier = graph.layout.exchange.earlier_statistics;
  const bool reverts = earlier.type.count() > 0;
  graph.add_node(make_op<ops::GuardStep>(), {reverts ? graph.fixed(earlier) : kNoTensor, squared_norm},
                 {graph.fixed(totals), reverts ? graph.flat({Region::statistics}, earlier.type.bytes()) : kNoTensor});
}

void add_optimizer_step(ReplicaGraph& graph, SparseTables& tables, const Tensor& totals) {
  const ReplicaLayout& layout = graph.layout;
  const bool by_tensors = math::facts_of(graph.spec.optimizer.rule.kind).needs_whole_tensors;
  const bool needs_norm = layout.flat_bytes() > 0 && (by_tensors || graph.spec.optimizer.clip_norm ||
                                                      graph.spec.stop.skip_non_finite || layout.loss_scale);
  const bool is_summed = !layout.shares_dense || layout.members() > 1;
  graph.enter_layer(kAfterModel);
  const TensorId squared_norm = needs_norm ? add_squared_norm(graph, is_summed) : kNoTensor;
  const TensorId for_update = layout.loss_scale ? add_loss_scaling(graph, totals, squared_norm) : graph.fixed(totals);
  add_guard(graph, totals, layout.loss_scale ? kNoTensor : squared_norm);
  tables.update(for_update);
  graph.enter_layer(kAfterModel);
  if (!by_tensors) {
    add_dense_update(graph, for_update, squared_norm, is_summed || needs_norm);
  } else if (layout.flat_bytes() > 0) {
    add_whole_tensor_step(graph, for_update, squared_norm);
  }

  // In shared memory, this sum is also where a rank learns that the others have updated their parts.
  if (layout.splits_update()) {
    const TensorId norms = graph.fixed(layout.exchange.norms);
    graph.add_node(make_op<ops::Sum>(), {graph.fixed(layout.exchange.own_norms)}, {norms});
    graph.sum_over_ranks(norms);
  } else if (layout.shared) {
    graph.add_node(make_op<ops::Barrier>(), {}, {});
  }
}

}  // namespace tutti
