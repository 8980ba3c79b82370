#include "trainer/compile/sparse_tables.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/ops/collectives.h"
#include "runtime/ops/embedding.h"
#include "runtime/ops/strided.h"

namespace tutti {
namespace {

constexpr std::int64_t kAdamMoments = 2;

bool has_moments(const RunSpec& spec) { return spec.optimizer.rule.kind != math::OptimizerKind::sgd; }

TensorType stacked(const TensorType& type, std::int64_t copies) {
  return {concatenate({copies}, type.shape), type.dtype};
}

// Along the axis after the samples'.
TensorId joined(Graph& graph, TensorId a, TensorId b) {
  ops::StridedBuilder builder(graph);
  const DType dtype = graph.type(a).dtype;
  const ops::AxisOrder order = ops::row_major_order(graph.shape(a).size());
  return builder.dense(builder.concat({builder.whole(a), builder.whole(b)}, 1, dtype, order), dtype);
}

}  // namespace

std::size_t table_moment_bytes(const RunSpec& spec, const ParameterStore& state) {
  return has_moments(spec) ? kAdamMoments * state.table_bytes() : 0;
}

Tensor table_moments(const Tensor& table) {
  return {{{table.type.shape[0], kAdamMoments, table.type.shape[1]}, table.type.dtype},
          {Region::table_moments, kAdamMoments * table.place.offset}};
}

SparseTables::SparseTables(ReplicaGraph& graph) : graph_(graph) {
  for (const Node& node : std::vector(graph.nodes())) {
    const auto* touched = node.as<ops::TouchedRows>();
    if (touched == nullptr || !touched->lookup.sparse) continue;
    const TensorId weight = node.inputs[ops::TouchedRows::kTable];
    // A table that is looked up again still takes one step.
    if (const auto known = std::ranges::find(tables_, weight, &Table::weight); known != tables_.end()) {
      known->values = joined(graph, known->values, node.outputs[0]);
      known->ids = joined(graph, known->ids, node.outputs[1]);
      continue;
    }
    const Tensor moments = table_moments(graph.tensor(weight));
    tables_.push_back({node.layer, weight,
                       has_moments(graph.spec) ? graph.add_tensor(moments.type, moments.place) : kNoTensor,
                       node.outputs[0], node.outputs[1]});
  }
}

std::vector<TensorId> SparseTables::gradient_values() const {
  std::vector<TensorId> values(tables_.size());
  std::ranges::transform(tables_, values.begin(), &Table::values);
  return values;
}

void SparseTables::update(TensorId totals) {
  ops::UpdateRows op;
  op.settings = graph_.spec.optimizer.rule;
  op.gradient_divisor = graph_.layout.gradient_divisor;
  if (graph_.layout.shared) {
    op.part = graph_.layout.place.local_rank;
    op.parts = graph_.layout.place.local_ranks;
  }
  for (const Table& table : tables_) {
    graph_.enter_layer(table.layer);
    for (const StateTensor& tensor : graph_.layout.state.tensors()) {
      if (tensor.place.region == Region::tables && tensor.place.offset == graph_.tensor(table.weight).place.offset)
        op.rate_scale = graph_.layout.treatments.at(tensor.name).rate_scale;
    }
    graph_.add_node(make_op<ops::UpdateRows>(op), {table.values, table.ids, graph_.control, totals},
                    {table.weight, table.moments});
  }
}

template <class Extend>
void SparseTables::extend(bool with_values, Extend extended) {
  for (Table& table : tables_) {
    graph_.enter_layer(table.layer);
    table.ids = extended(table.ids);
    table.values = with_values ? extended(table.values) : kNoTensor;
    if (graph_.type(table.ids).count() > kLargestCount) {
      reject("layer {} (embedding): a period has more than {} ids over all ranks; lower sync.every or the batch size",
             table.layer, format_count(kLargestCount));
    }
  }
}

void SparseTables::extend_to_period(bool with_values) {
  Place next{Region::touched};
  extend(with_values, [&](TensorId x) {
    const TensorId history = graph_.add_tensor(stacked(graph_.type(x), graph_.layout.longest_period), next);
    next.offset += round_up(graph_.type(history).bytes(), kAlignment);
    graph_.add_node(make_op<ops::KeepStep>(), {x, graph_.control}, {history});
    return history;
  });
}

void SparseTables::extend_to_ranks(bool with_values) {
  if (graph_.layout.place.ranks == 1) return;
  extend(with_values, [&](TensorId x) {
    return graph_.apply(make_op<ops::AllGather>(), {x}, stacked(graph_.type(x), graph_.layout.place.ranks));
  });
}

void SparseTables::average() {
  if (graph_.layout.place.ranks == 1) return;
  for (const Table& table : tables_) {
    graph_.enter_layer(table.layer);
    const std::int64_t rows = graph_.shape(table.weight)[0];
    const std::int64_t most = std::min(rows, graph_.type(table.ids).count());
    const TensorId distinct = graph_.add_tensor({{most}, DType::i32});
    const TensorId count = graph_.add_tensor({{1}, DType::i32});
    graph_.add_node(make_op<ops::DistinctIds>(rows), {table.ids}, {distinct, count});
    for (const TensorId state : {table.weight, table.moments}) {
      if (state == kNoTensor) continue;
      TensorType type = graph_.type(state);
      type.shape[0] = most;
      const TensorId packed = graph_.apply(make_op<ops::PackRows>(), {state, distinct, graph_.control}, type);
      graph_.add_node(make_op<ops::AllReduce>(), {count}, {packed});
      graph_.add_node(make_op<ops::UnpackRows>(), {packed, distinct}, {state});
    }
  }
}

}  // namespace tutti
