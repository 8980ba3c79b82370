#include "trainer/step/training_plan.h"

#include "runtime/base/error.h"
#include "runtime/ops/control.h"
#include "trainer/step/step_queue.h"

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
  return {graph.shape(output), plan.layout.dtype};
}

void plan_stages(const RunConfig& config, TrainingPlan& plan, const TensorType& target) {
  ReplicaLayout& layout = plan.layout;
  layout.exchange = Exchange(layout.input.type, target);
  plan.stages.clear();
  plan.bytes = {};
  const auto add = [&](Stage stage) {
    if (plan.stages.contains(stage)) return;
    Graph graph = stage_graph(config, layout, stage);
    ArenaPlan arena = plan_arena(graph);
    plan.bytes[Region::arena] = std::max(plan.bytes[Region::arena], arena.bytes);
    plan.stages[stage] = {std::move(graph), std::move(arena)};
  };
  for (const std::int64_t length :
       {std::min(config.sync.every, plan.iterations), plan.iterations % config.sync.every}) {
    for (const std::int64_t step : {std::int64_t{0}, length / 2, length - 1}) {
      if (length > 0) add(stage_of(step, {0, length}));
    }
  }
  if (config.data.validation) add(Stage::validation);

  plan.bytes[Region::parameters] = layout.state.parameter_bytes();
  plan.bytes[Region::gradients] = layout.gradient_offset(layout.place.ranks - 1) + layout.state.parameter_bytes();
  plan.bytes[Region::moments] =
      layout.moment_bytes() * static_cast<std::size_t>(math::moment_count(config.optimizer.rule));
  plan.bytes[Region::statistics] = layout.state.statistic_bytes();
  plan.bytes[Region::exchange] = layout.exchange.bytes;
  plan.prefetch_bytes =
      (layout.input.type.bytes() + target.bytes()) * config.data.prefetch * (config.data.validation ? 2 : 1);
}

}  // namespace

std::size_t TrainingPlan::rank_bytes(Region region) const {
  const bool shared = layout.shared && (region == Region::parameters || region == Region::gradients);
  return bytes[region] / static_cast<std::size_t>(shared ? layout.place.ranks : 1);
}

std::size_t TrainingPlan::batch_bytes() const {
  return bytes[Region::exchange] + StepQueue::staging_bytes(layout.exchange, layout.traits) +
         (layout.traits.is_host ? prefetch_bytes : 0);
}

std::size_t TrainingPlan::device_bytes() const {
  std::size_t total = batch_bytes();
  for (const Region region :
       {Region::arena, Region::parameters, Region::gradients, Region::moments, Region::statistics}) {
    total += rank_bytes(region);
  }
  return total;
}

bool wants_shared_memory(const RunConfig& config, RankPlace place) {
  return config.sync.shared_memory && config.sync.average == Average::gradients && place.ranks > 1 &&
         place.local_ranks == place.ranks;
}

std::int64_t total_iterations(const RunConfig& config, const io::BatchOrder& order) {
  const std::int64_t samples_each = config.length_is_epochs ? order.samples : order.batch_size;
  if (static_cast<double>(config.length) * static_cast<double>(samples_each) > 0x1p62) {
    reject("{}: train asks for more than 2^62 samples; shorten the run", config.path);
  }
  return config.length * (config.length_is_epochs ? order.batches_per_epoch() : 1);
}

TrainingPlan plan_training(const RunConfig& config, RunData& data, const RankSetting& setting) {
  TrainingPlan plan;
  static_cast<RankSetting&>(plan.layout) = setting;
  plan.layout.dtype = master_dtype(config.precision);
  plan.layout.input = data.model_input();
  plan.iterations = total_iterations(config, data.train().order());
  const TensorType output = survey_model(config, plan);
  data.fit_targets(output);
  plan_stages(config, plan, ops::target_type(output, config.loss.kind));
  return plan;
}

TrainingPlan with_share(const RunConfig& config, TrainingPlan plan, std::int64_t share) {
  TensorType target = plan.layout.exchange.target.type;
  target.shape[0] = plan.layout.input.type.shape[0] = share;
  plan_stages(config, plan, target);
  return plan;
}

}  // namespace tutti
