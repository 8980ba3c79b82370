// One step, from the batch to the updated weights. Read build() first.

#include "trainer/compile/step_graph.h"

#include "runtime/ops/class_counts.h"
#include "runtime/ops/sequence.h"
#include "runtime/ops/update.h"
#include "runtime/passes/differentiate.h"
#include "runtime/passes/fuse.h"
#include "runtime/passes/pad_classes.h"
#include "runtime/passes/side_queue.h"
#include "runtime/passes/usage.h"
#include "runtime/passes/verify.h"
#include "trainer/compile/optimizer_step.h"

namespace tutti {
namespace {

class StepBuilder {
 public:
  StepBuilder(const ResolvedRun& run, const ReplicaLayout& layout, const SyncStrategy& sync, Stage stage)
      : run_(run),
        spec_(*run.spec),
        layout_(layout),
        exchange_(layout.exchange),
        sync_(sync),
        stage_(stage),
        graph_(spec_, layout) {}

  Graph build() && {
    const bool training = stage_.is_training();
    const bool accumulates = !sync_.steps_alone() && !stage_.starts_window();
    if (training && !accumulates) keep_statistics();

    const std::vector<TensorId> batch = take_batch();
    const std::vector<ModelValue> outputs = forward(batch);

    std::vector<TensorId> losses;
    losses.reserve(spec_.losses.size());
    for (const LossSpec& loss : spec_.losses) {
      losses.push_back(add_loss(loss, outputs[loss.output], batch, graph_.fixed(exchange_.step.losses[losses.size()])));
    }

    if (training) differentiate(graph_, weighted_sum(losses), kUnitGradient, accumulates);
    fuse(graph_, {.is_host = layout_.traits.is_host});
    if (layout_.traits.overlaps_kernels) set_nodes_aside(graph_);

    if (training) {
      SparseTables tables(graph_, spec_, layout_, graph_.control);
      graph_.enter_layer(kAfterModel);
      if (spec_.stop.skip_non_finite) guard_own_step(tables);
      sync_.add_update(graph_, tables, stage_);  // the allreduce and the optimizer
    }
    verify(graph_);
    return std::move(static_cast<Graph&>(graph_));
  }

 private:
  // Batch norm's, in case the step is skipped.
  void keep_statistics() {
    const Tensor& earlier = exchange_.earlier_statistics;
    if (earlier.type.count() == 0) return;
    graph_.add_node(make_op<ops::Sum>(), {graph_.flat({Region::statistics}, earlier.type.bytes())},
                    {graph_.fixed(earlier)});
  }

  // Each field, where the step queue puts it.
  std::vector<TensorId> take_batch() {
    const std::int64_t rows = StepPlan(run_).rows_of(stage_);
    std::vector<TensorId> batch;
    batch.reserve(run_.fields.size());
    for (const Delivery& field : run_.fields) {
      batch.push_back(graph_.add_tensor(field.type(rows), exchange_.fields[batch.size()].place));
    }
    return batch;
  }

  std::vector<ModelValue> forward(const std::vector<TensorId>& batch) {
    std::vector<TensorId> inputs(run_.model->inputs().size());
    for (std::size_t i = 0; i < inputs.size(); ++i)
      inputs[i] = run_.fields[i].convert(graph_, batch[i], spec_.precision);
    return run_.model->forward(graph_, inputs,
                               {stage_.is_training(), spec_.precision, graph_.control, spec_.seed,
                                layout_.own_gradient_offset(), run_.batch_facts()});
  }

  // Fills `totals`, and gives them.
  TensorId add_loss(const LossSpec& loss, ModelValue value, const std::vector<TensorId>& batch, TensorId totals) {
    const ops::LossSettings settings = run_.settings_of(loss);
    TensorId output = ops::loss_input(graph_, value.tensor, settings.kind);
    const ops::Loss op(settings, ops::class_count(graph_.shape(output)), divisor_of(loss, run_));
    if (settings.kind == ops::LossKind::cross_entropy && Usage(graph_)[output].reads == 0 &&
        std::ranges::count(spec_.losses, loss.output, &LossSpec::output) == 1) {
      output = pad_classes(graph_, output);
    }
    TensorId target = batch[loss.target];
    if (run_.model->outputs()[loss.output].has_padding()) {
      target = graph_.apply(make_op<ops::MaskTargets>(), {target, value.mask});
    }
    if (!stage_.is_training() && &loss == run_.segmentation_loss()) {
      graph_.add_node(make_op<ops::CountClasses>(), {ops::cast(graph_, output, layout_.dtype), target, graph_.control},
                      {graph_.fixed(exchange_.class_counts)});
    }
    const TensorId weights = loss.weights ? batch[*loss.weights] : kNoTensor;
    ops::loss(graph_, {output, target, graph_.control, totals, graph_.loss_scale(), weights}, op, stage_.is_training());
    return totals;
  }

  // Whether every sample adds the same to the loss's denominator, so that a rank knows its own part in the mean.
  [[nodiscard]] bool has_even_denominator(const LossSpec& loss) const {
    return !loss.weights && loss.settings.class_weights.empty() && !loss.settings.ignored_class &&
           spec_.data.fields[loss.target].fill.empty() && !run_.model->outputs()[loss.output].has_padding() &&
           spec_.data.loading.augmentation.padding == io::Pixels{};
  }

  // A lone loss is divided by its denominator in the update. Several have one each, which must be known before their
  // gradients mix.
  TensorId weighted_sum(const std::vector<TensorId>& losses) {
    if (exchange_.has_lone_loss()) return losses[0];
    std::vector<TensorId> inputs{graph_.control};
    inputs.insert(inputs.end(), losses.begin(), losses.end());
    const TensorId denominators = graph_.apply(make_op<ops::LossDenominators>(), inputs);
    const auto is_even = [&](const LossSpec& loss) { return has_even_denominator(loss); };
    if (!sync_.steps_alone() && !std::ranges::all_of(spec_.losses, is_even)) graph_.sum_over_ranks(denominators);
    inputs.insert(inputs.begin() + 1, denominators);

    std::vector<ops::WeightedLossSum::Term> terms;
    std::vector outputs{graph_.fixed(exchange_.step.sum)};
    for (const LossSpec& loss : spec_.losses) {
      terms.push_back({loss.weight, divisor_of(loss, run_) / layout_.gradient_divisor});
      outputs.push_back(graph_.add_tensor({{1}, DType::f64}));
    }
    graph_.add_node(make_op<ops::WeightedLossSum>(terms), inputs, outputs);
    return outputs[0];
  }

  // What it finds spoils the step's loss, and so reaches the window's end on all ranks.
  void guard_own_step(const SparseTables& tables) {
    std::vector<TensorId> checked = tables.gradient_values();
    if (const std::size_t bytes = layout_.state.statistic_bytes()) {
      checked.push_back(graph_.flat({Region::statistics}, bytes));
    }
    for (const TensorId x : checked) {
      add_guard(graph_, exchange_.step.sum, graph_.apply(make_op<ops::SquaredNorm>(), {x}));
    }
  }

  const ResolvedRun& run_;
  const RunSpec& spec_;
  const ReplicaLayout& layout_;
  const Exchange& exchange_;
  const SyncStrategy& sync_;
  Stage stage_;
  ReplicaGraph graph_;
};

}  // namespace

Graph step_graph(const ResolvedRun& run, const ReplicaLayout& layout, const SyncStrategy& sync, Stage stage) {
  return StepBuilder(run, layout, sync, stage).build();
}

}  // namespace tutti
