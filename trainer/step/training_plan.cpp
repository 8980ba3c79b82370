#include "trainer/step/training_plan.h"

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/ops/control.h"

namespace tutti {
namespace {

// A first pass over the layers, for what the real graphs must know beforehand: the parameters, and the output's type.
TensorType survey_model(const RunConfig& config, TrainingPlan& plan) {
  const ModelInput& input = plan.layout.input;
  Graph graph;
  ModelBuilder builder(graph, plan.layout.state, {.control = graph.add_tensor(ops::StepControl::type())});
  const TensorId output = builder.apply(config.model, input.convert(graph, graph.add_tensor(input.type)));
  plan.layers = builder.summaries();
  if (plan.layout.state.parameter_bytes() == 0) {
    reject("{}: the model has no parameters to train; add a layer such as linear", config.model.front().where);
  }
  return graph.type(output);
}

// The innermost layer that is largest by `size`.
template <class Size>
const LayerSummary& largest_layer(const std::vector<LayerSummary>& layers, Size size) {
  const LayerSummary* largest = &layers.back();
  for (std::size_t i = 0; i + 1 < layers.size(); ++i) {
    if (layers[i + 1].depth <= layers[i].depth && size(layers[i]) > size(*largest)) largest = &layers[i];
  }
  return *largest;
}

}  // namespace

std::size_t TrainingPlan::rank_bytes(Region region) const {
  const bool shared = layout.shared && (region == Region::parameters || region == Region::gradients);
  return bytes[region] / static_cast<std::size_t>(shared ? layout.place.ranks : 1);
}

std::size_t TrainingPlan::total_rank_bytes() const {
  std::size_t total = prefetch_bytes;
  for (std::size_t region = 0; region < kRegionCount; ++region) total += rank_bytes(static_cast<Region>(region));
  return total;
}

bool wants_shared_memory(const RunConfig& config, RankPlace place) {
  return config.sync.shared_memory && config.sync.average == Average::gradients && place.ranks > 1 &&
         place.local_ranks == place.ranks;
}

TrainingPlan plan_training(const RunConfig& config, RunData& data, RankPlace place, bool shared) {
  TrainingPlan plan;
  ReplicaLayout& layout = plan.layout;
  layout.place = place;
  layout.dtype = config.precision;
  layout.shared = shared;
  layout.input = data.model_input();
  const TensorType output = survey_model(config, plan);
  data.fit_targets(output);
  layout.exchange = Exchange(layout.input.type, ops::target_type(output, config.loss.kind));

  const auto add = [&](Stage stage, Graph graph) {
    ArenaPlan arena = plan_arena(graph);
    plan.bytes[Region::arena] = std::max(plan.bytes[Region::arena], arena.bytes);
    plan.stages[stage] = {std::move(graph), std::move(arena)};
  };
  add(Stage::first_step, step_graph(config, layout, true));
  if (config.sync.every > 1) add(Stage::further_step, step_graph(config, layout, false));
  add(Stage::window_end, window_end_graph(config, layout));
  if (config.data.validation) add(Stage::validation, validation_graph(config, layout));

  plan.bytes[Region::parameters] = layout.state.parameter_bytes();
  plan.bytes[Region::gradients] = layout.gradient_offset(place.ranks - 1) + layout.state.parameter_bytes();
  plan.bytes[Region::moments] =
      layout.moment_bytes() * static_cast<std::size_t>(math::moment_count(config.optimizer.rule));
  plan.bytes[Region::statistics] = layout.state.statistic_bytes();
  plan.bytes[Region::exchange] = layout.exchange.bytes;
  for (const io::Split& split : data.splits()) plan.prefetch_bytes += split.batch_bytes() * config.data.prefetch;
  return plan;
}

void check_fits(const TrainingPlan& plan, std::size_t budget) {
  const std::size_t needed = plan.total_rank_bytes();
  if (needed <= budget) return;
  const LayerSummary& heaviest = largest_layer(plan.layers, [](const LayerSummary& l) { return l.parameters; });
  const LayerSummary& widest =
      largest_layer(plan.layers, [](const LayerSummary& l) { return element_count(l.output); });
  reject(
      "the run does not fit in memory: a rank needs {} and has {}. Parameters, gradients and optimizer state take {}, "
      "most in layer {} ({}) with {} parameters. Activations take {}, most in layer {} ({}) with samples of shape {}. "
      "Prefetched batches take {}. Shrink that layer, lower data.batch_size or data.prefetch, or use more memory",
      format_bytes(needed), format_bytes(budget),
      format_bytes(plan.rank_bytes(Region::parameters) + plan.rank_bytes(Region::gradients) +
                   plan.bytes[Region::moments]),
      heaviest.name, heaviest.kind, format_count(heaviest.parameters), format_bytes(plan.bytes[Region::arena]),
      widest.name, widest.kind, to_string(widest.output), format_bytes(plan.prefetch_bytes));
}

}  // namespace tutti
