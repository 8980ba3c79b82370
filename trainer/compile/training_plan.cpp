#include "trainer/compile/training_plan.h"

#include <cmath>
#include <utility>

#include "runtime/base/error.h"
#include "runtime/ops/control.h"
#include "runtime/passes/usage.h"
#include "trainer/compile/sparse_tables.h"
#include "trainer/compile/traffic.h"
#include "trainer/run/step_queue.h"

namespace tutti {
namespace {

// The loss can leave out padded steps only if they lie on the output's first axis, with the features behind.
void check_loss_mask(const RunSpec& spec, const Shape& output, std::int64_t steps) {
  const bool is_maskable = output.size() == 2 && output[0] == steps;
  if (is_maskable || std::ranges::count(output, steps) == 0) return;
  reject(
      "{}: padding is masked, but the loss cannot find the {} steps in samples of shape {}; end the model with "
      "[steps, features], for example by transpose or reshape",
      spec.model.back().where, steps, to_string(output));
}

// The rate must last for half of the run or, where its length is only a limit, until it could first stop early.
void check_schedule(const RunSpec& spec, std::int64_t iterations, std::int64_t batches_per_epoch) {
  const RunSteps run{std::llround(spec.optimizer_steps(iterations)), spec.optimizer_steps(batches_per_epoch)};
  double step = static_cast<double>(run.all) / 2;
  if (const auto patience = spec.stop.patience) step = std::min(step, static_cast<double>(*patience) * run.per_epoch);
  spec.schedule.check_lasts_until(static_cast<std::int64_t>(step), run, spec.path);
}

// A first pass over the layers, for what the real graphs must know beforehand: the parameters, whether the input holds
// ids, and the output's type.
TensorType survey_model(const RunSpec& spec, RunData& data, TrainingPlan& plan) {
  const ModelInput& input = plan.layout.input = data.model_input();
  Graph graph;
  const TensorId control = graph.add_tensor(ops::StepControl::type());
  const TensorId x = input.convert(graph, graph.add_tensor(input.type));
  plan.layout.state = ParameterStore(spec.freezing);
  ModelBuilder builder(graph, plan.layout.state,
                       {.control = control,
                        .precision = spec.precision,
                        .input = x,
                        .is_new_run = plan.first_iteration == 0,
                        .is_lone_sample = data.train().order().batch_size == 1,
                        .input_is_scalar = data.train().fields()[RunData::kInput].is_scalar()});
  const TensorId output = builder.apply(spec.model, x);
  if (const std::optional<IdRange>& ids = builder.id_range(); ids && input.type.dtype != DType::i32) {
    if (Usage(graph)[x].reads > 0) {
      reject(
          "{}: the input holds the ids of layer {} (embedding), but another layer takes it for values; start every "
          "branch with an embedding",
          spec.path, ids->layer);
    }
    data.read_input_as_ids(ids->layer, ids->rows);
    return survey_model(spec, data, plan);
  }

  if (builder.has_masked() && data.normalises_input()) {
    reject(
        "{}: mask_padding would not find its value once data.input's mean and std have changed it; remove them, and "
        "store the sequences normalised",
        spec.path);
  }
  if (spec.precision == DType::f16 && plan.layout.state.table_bytes() > 0) {
    reject("{}: `precision: fp16` does not check sparse tables for overflow; use bf16 or fp32, or remove `sparse`",
           spec.path);
  }
  plan.layers = builder.summaries();
  check_freezing(plan.layout.state, plan.layers, spec.path);
  if (builder.mask() != kNoTensor) {
    check_loss_mask(spec, axes_from(graph.shape(output), 1), graph.shape(builder.mask())[1]);
  }
  if (plan.layout.state.parameter_count() == 0) {
    reject("{}: the model has no parameters to train; add a layer such as linear", spec.model.front().where);
  }
  return {graph.shape(output), plan.layout.dtype};
}

std::size_t bytes_used(const Graph& graph, Region region) {
  std::size_t bytes = 0;
  for (TensorId id = 0; std::cmp_less(id, graph.tensor_count()); ++id) {
    const Tensor& tensor = graph.tensor(id);
    if (tensor.place.region == region) bytes = std::max(bytes, tensor.place.offset + tensor.type.bytes());
  }
  return bytes;
}

void plan_stages(const RunSpec& spec, TrainingPlan& plan, const TensorType& target, std::int64_t counted_classes) {
  ReplicaLayout& layout = plan.layout;
  const std::size_t kept_statistics = spec.stop.skip_non_finite ? layout.state.statistic_bytes() : 0;
  layout.exchange =
      Exchange(layout.input.type, target, counted_classes, {{layout.values(kept_statistics)}, layout.dtype});
  layout.divide(spec.sync, spec.precision);
  const SyncSpec& sync = spec.sync;
  const std::int64_t end = std::max(plan.iterations, plan.first_iteration + 1);
  const std::int64_t after_warmup = std::clamp(sync.warmup, plan.first_iteration, end);
  layout.longest_window = sync.max_share ? sync.every : std::min(sync.every, end - after_warmup);
  plan.stages.clear();
  plan.bytes = {};
  const auto add = [&](Stage stage) {
    if (plan.stages.contains(stage)) return;
    Graph graph = stage_graph(spec, layout, stage);
    ArenaPlan arena = plan_arena(graph);
    plan.bytes[Region::arena] = std::max(plan.bytes[Region::arena], arena.bytes);
    plan.bytes[Region::touched] = std::max(plan.bytes[Region::touched], bytes_used(graph, Region::touched));
    double sent = 0;
    for (const Node& node : graph.nodes()) sent += sending_of(graph, node, layout, false).rank_bytes;
    plan.stages[stage] = {std::move(graph), std::move(arena), static_cast<std::int64_t>(sent)};
  };
  if (after_warmup > plan.first_iteration) add(stage_of(sync, 0, {0, 1}));
  for (const std::int64_t length : {layout.longest_window, (end - after_warmup) % sync.every}) {
    for (const std::int64_t step : {std::int64_t{0}, length / 2, length - 1}) {
      if (length > 0) add(stage_of(sync, sync.warmup + step, {sync.warmup, sync.warmup + length}));
    }
  }
  if (spec.data.validation) add(Stage::validation);

  plan.bytes[Region::parameters] = layout.flat_bytes();
  plan.bytes[Region::gradients] = layout.sharers() * layout.flat_bytes();
  plan.bytes[Region::sync] = layout.sync_bytes;
  plan.bytes[Region::moments] =
      layout.moment_bytes() * static_cast<std::size_t>(math::moment_count(spec.optimizer.rule));
  plan.bytes[Region::statistics] = layout.state.statistic_bytes();
  plan.bytes[Region::tables] = layout.state.table_bytes();
  plan.bytes[Region::frozen] = layout.state.frozen_bytes();
  plan.bytes[Region::table_moments] = table_moment_bytes(spec, layout.state);
  plan.bytes[Region::exchange] = layout.exchange.bytes;
  plan.prefetch_bytes =
      (layout.input.type.bytes() + target.bytes()) * spec.data.prefetch * (spec.data.validation ? 2 : 1);
}

}  // namespace

std::size_t TrainingPlan::rank_bytes(Region region) const {
  return bytes[region] / static_cast<std::size_t>(layout.shares(region) ? layout.place.local_ranks : 1);
}

std::size_t TrainingPlan::batch_bytes() const {
  return bytes[Region::exchange] + StepQueue::staging_bytes(layout.exchange, layout.traits) +
         (layout.traits.is_host ? prefetch_bytes : 0);
}

std::size_t TrainingPlan::weight_bytes() const {
  return rank_bytes(Region::parameters) + rank_bytes(Region::tables) + rank_bytes(Region::statistics) +
         rank_bytes(Region::frozen);
}

std::size_t TrainingPlan::gradient_bytes() const { return rank_bytes(Region::gradients) + rank_bytes(Region::touched); }

std::size_t TrainingPlan::optimizer_bytes() const {
  return rank_bytes(Region::moments) + rank_bytes(Region::table_moments) + rank_bytes(Region::sync);
}

std::size_t TrainingPlan::device_bytes() const {
  return bytes[Region::arena] + weight_bytes() + gradient_bytes() + optimizer_bytes() + batch_bytes();
}

bool wants_shared_memory(const RunSpec& spec, RankPlace place) {
  return spec.sync.shared_memory && spec.sync.average == Average::gradients && place.nodes < place.ranks;
}

std::int64_t total_iterations(const RunSpec& spec, const io::BatchOrder& order) {
  const std::int64_t samples_each = spec.length_is_epochs ? order.samples : order.batch_size;
  if (static_cast<double>(spec.length) * static_cast<double>(samples_each) > 0x1p62) {
    reject("{}: train asks for more than 2^62 samples; shorten the run", spec.path);
  }
  return spec.length * (spec.length_is_epochs ? order.batches_per_epoch() : 1);
}

TrainingPlan plan_training(const RunSpec& spec, RunData& data, const RankSetting& setting,
                           std::int64_t first_iteration) {
  TrainingPlan plan;
  plan.first_iteration = first_iteration;
  static_cast<RankSetting&>(plan.layout) = setting;
  plan.layout.dtype = master_dtype(spec.precision);
  plan.iterations = total_iterations(spec, data.train().order());
  if (first_iteration == 0) check_schedule(spec, plan.iterations, data.train().order().batches_per_epoch());
  const TensorType output = survey_model(spec, data, plan);
  data.fit_targets(output);
  const TensorType target = ops::target_type(output, spec.loss.kind);
  const bool labels_pixels = target.dtype == DType::i32 && target.shape.size() > 2;
  if (spec.stop.metric == Metric::mean_iou && !labels_pixels) {
    reject("{}: train.metric is mean_iou, which needs a class for each pixel; use loss or accuracy", spec.path);
  }
  plan_stages(spec, plan, target, labels_pixels ? ops::class_count(output.shape) : 0);
  return plan;
}

TrainingPlan with_setting(const RunSpec& spec, TrainingPlan plan, const RankSetting& setting) {
  static_cast<RankSetting&>(plan.layout) = setting;
  const std::int64_t share = plan.share();
  return with_share(spec, std::move(plan), share);
}

TrainingPlan with_share(const RunSpec& spec, TrainingPlan plan, std::int64_t share) {
  TensorType target = plan.layout.exchange.target.type;
  target.shape[0] = plan.layout.input.type.shape[0] = share;
  plan_stages(spec, plan, target, plan.layout.exchange.class_counts.type.shape[1]);
  return plan;
}

}  // namespace tutti
