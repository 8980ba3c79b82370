#include "trainer/compile/step_graph.h"

#include "runtime/ops/cast.h"
#include "runtime/ops/class_counts.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/sequence.h"
#include "runtime/passes/differentiate.h"
#include "runtime/passes/fuse.h"
#include "runtime/passes/pad_classes.h"
#include "runtime/passes/side_queue.h"
#include "runtime/passes/verify.h"
#include "trainer/compile/averaging.h"
#include "trainer/compile/optimizer_step.h"
#include "trainer/model/model_builder.h"

namespace tutti {
namespace {

void keep_statistics(ReplicaGraph& graph) {
  const Tensor& earlier = graph.layout.exchange.earlier_statistics;
  if (earlier.type.count() == 0) return;
  graph.add_node(make_op<ops::Sum>(), {graph.flat({Region::statistics}, earlier.type.bytes())}, {graph.fixed(earlier)});
}

// A sequence's targets are left out at its padded steps.
TensorId targets_for(ReplicaGraph& graph, TensorId output, TensorId mask) {
  const TensorId target = graph.fixed(graph.layout.exchange.target);
  const Shape& shape = graph.shape(output);
  if (mask == kNoTensor || shape.size() != 3 || shape[1] != graph.shape(mask)[1]) return target;
  return graph.apply(make_op<ops::MaskTargets>(), {target, mask});
}

void add_model(ReplicaGraph& graph, ParameterStore& state, bool training, bool accumulate) {
  const RunSpec& spec = graph.spec;
  const ReplicaLayout& layout = graph.layout;
  const Exchange& exchange = layout.exchange;
  const TensorId input = layout.input.convert(graph, graph.fixed(exchange.input));
  ModelBuilder builder(graph, state,
                       {training, spec.seed, graph.control, layout.own_gradient_offset(), layout.place.ranks,
                        spec.precision, input, layout.input.shares_differ});
  const TensorId result = builder.apply(spec.model, input);
  TensorId output = ops::loss_input(graph, result, spec.loss.kind);
  const ops::Loss loss(spec.loss, ops::class_count(graph.shape(output)), layout.gradient_divisor());
  if (spec.loss.kind == ops::LossKind::cross_entropy) output = pad_classes(graph, output);
  const TensorId target = targets_for(graph, output, builder.mask());
  if (!training && exchange.class_counts.type.count() > 0) {
    graph.add_node(make_op<ops::CountClasses>(), {ops::cast(graph, output, layout.dtype), target, graph.control},
                   {graph.fixed(exchange.class_counts)});
  }
  const TensorId gradient = ops::loss(
      graph, {output, target, graph.control, graph.fixed(exchange.step_totals), graph.loss_scale()}, loss, training);
  if (training) differentiate(graph, output, gradient, accumulate);
  fuse(graph, {.is_host = layout.traits.is_host});
  if (layout.traits.overlaps_kernels) set_nodes_aside(graph);
}

// What it finds spoils the step's loss, and so reaches the window's end on all ranks.
void guard_own_step(ReplicaGraph& graph, const SparseTables& tables) {
  std::vector<TensorId> checked = tables.gradient_values();
  if (const std::size_t bytes = graph.layout.state.statistic_bytes()) {
    checked.push_back(graph.flat({Region::statistics}, bytes));
  }
  for (const TensorId x : checked) {
    add_guard(graph, graph.layout.exchange.step_totals, graph.apply(make_op<ops::SquaredNorm>(), {x}));
  }
}

// All that follows the model in a training step.
void add_step(ReplicaGraph& graph, Stage stage, bool starts_window, bool ends_window) {
  const SyncSpec& sync = graph.spec.sync;
  const Exchange& exchange = graph.layout.exchange;
  const bool of_gradients = sync.average == Average::gradients;
  SparseTables tables(graph, graph.spec, graph.layout, graph.control);
  graph.enter_layer(kAfterModel);
  if (graph.spec.stop.skip_non_finite) guard_own_step(graph, tables);
  if (!of_gradients) add_optimizer_step(graph, tables, exchange.step_totals);
  graph.add_node(make_op<ops::Sum>(), {graph.fixed(exchange.step_totals)}, {graph.fixed(exchange.window_totals)})
      .accumulates[0] = !starts_window;
  const bool is_whole_window = starts_window && ends_window;
  if (!is_whole_window && (of_gradients || graph.layout.place.ranks > 1)) tables.extend_to_window(of_gradients);
  if (!ends_window) return;
  tables.extend_to_ranks(of_gradients);
  add_averaging(graph, tables, stage == Stage::warmup || sync.is_plain());
}

}  // namespace

Stage stage_of(const SyncSpec& sync, std::int64_t iteration, Range window) {
  if (iteration < sync.warmup && !sync.is_plain()) return Stage::warmup;
  if (iteration + 1 == window.end) return iteration == window.begin ? Stage::only : Stage::last;
  return iteration == window.begin ? Stage::first : Stage::middle;
}

Graph stage_graph(const RunSpec& spec, ReplicaLayout& layout, Stage stage) {
  const bool training = stage != Stage::validation;
  const bool steps_alone = spec.sync.average == Average::parameters;
  const bool is_whole_window = stage == Stage::only || stage == Stage::warmup;
  const bool starts_window = is_whole_window || stage == Stage::first;
  ReplicaGraph graph(spec, layout);
  if (training && (steps_alone || starts_window)) keep_statistics(graph);
  add_model(graph, layout.state, training, !steps_alone && !starts_window);
  if (training) add_step(graph, stage, starts_window, is_whole_window || stage == Stage::last);
  verify(graph);
  return std::move(static_cast<Graph&>(graph));
}

}  // namespace tutti
