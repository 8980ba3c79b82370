// One training step, from the batch to the updated weights. build() lists its parts in the order in which they run.
// run/training_loop.cpp replays the result once for each batch.

#include "trainer/compile/step_graph.h"

#include "runtime/ops/class_counts.h"
#include "runtime/ops/sequence.h"
#include "runtime/ops/strided.h"
#include "runtime/ops/summed_loss.h"
#include "runtime/ops/update.h"
#include "runtime/passes/differentiate.h"
#include "runtime/passes/fuse.h"
#include "runtime/passes/fuse_maps.h"
#include "runtime/passes/pad_classes.h"
#include "runtime/passes/recompute.h"
#include "runtime/passes/side_queue.h"
#include "runtime/passes/verify.h"
#include "trainer/compile/idle_step.h"
#include "trainer/compile/metric_operands.h"
#include "trainer/compile/moving_average.h"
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
        rows_(StepPlan(run).rows_of(stage)),
        graph_(spec_, layout) {}

  Graph build(std::optional<std::size_t> activation_limit) && {
    const bool training = stage_.is_training();
    // Gradient accumulation: all but a period's first step add to the gradients that are there.
    const bool accumulates = !spec_.sync.steps_alone() && !stage_.starts_period();
    if (training && !accumulates) save_running_statistics();

    // 1. The forward pass, from the batch's fields to the model's outputs.
    const std::size_t model_start = graph_.nodes().size();
    const std::vector<TensorId> batch = take_batch();
    const std::vector<TensorId> inputs = model_inputs(batch);
    const std::vector<ModelValue> outputs = run_.model->forward(graph_, inputs, forward_options());
    if (!training && rows_ > 0) add_metric_operands(graph_, run_, {batch, inputs, outputs}, forward_options());

    // 2. Each loss, as a sum over this rank's samples and the denominator of its mean.
    std::vector<TensorId> losses(spec_.losses.size());
    for (std::size_t index = 0; index < losses.size(); ++index) losses[index] = add_loss(index, outputs, batch);

    // 3. The backward pass, from their weighted sum to the parameters' gradients. It works chains of small ops out
    // again, so that their middles need no memory.
    if (training) fuse_maps(graph_, {}, MapFusion::before_differentiation);
    const Range model{static_cast<std::int64_t>(model_start), std::ssize(graph_.nodes())};
    if (training) differentiate(graph_, weighted_sum(losses), kUnitGradient, accumulates);
    if (rows_ == 0) make_idle(graph_, model, losses);
    if (training) write_missing_gradients(graph_, accumulates);

    // 4. Neighbouring ops become one, activations that there is no room for are recomputed, and on a GPU the weights'
    // gradients go to a second stream.
    fuse(graph_, {.is_host = layout_.traits.is_host});
    if (training && activation_limit) recompute_activations(graph_, *activation_limit);
    if (layout_.traits.overlaps_kernels) set_nodes_aside(graph_);

    // 5. The update. By default (sync/gradient_averaging.cpp), each bucket of gradients is summed over the ranks as
    // soon as the backward pass has finished it. The optimizer then unscales, clips and steps (optimizer_step.cpp).
    // Under local SGD (sync/local_sgd.cpp), it steps first, and a period ends with the mean of the parameters.
    if (training) {
      SparseTables tables(graph_);
      graph_.enter_layer(kAfterModel);
      if (spec_.stop.skip_non_finite) skip_step_if_non_finite(tables);
      sync_.add_update(graph_, tables, stage_);
      if (spec_.ema && stage_.ends_period()) add_moving_average(graph_, *spec_.ema);
    }
    verify(graph_);
    return std::move(static_cast<Graph&>(graph_));
  }

 private:
  // So that a skipped step can restore those of batch norm.
  void save_running_statistics() {
    const Tensor& earlier = exchange_.earlier_statistics;
    if (earlier.type.count() == 0) return;
    graph_.add_node(make_op<ops::Sum>(), {graph_.flat({Region::statistics}, earlier.type.bytes())},
                    {graph_.fixed(earlier)});
  }

  // Each field, where the step queue puts it.
  std::vector<TensorId> take_batch() {
    const std::int64_t rows = rows_ > 0 ? rows_ : run_.local_batch();
    std::vector<TensorId> batch;
    batch.reserve(run_.fields.size());
    for (const Delivery& field : run_.fields) {
      batch.push_back(graph_.add_tensor(field.type(rows), exchange_.fields[batch.size()].place));
    }
    return batch;
  }

  [[nodiscard]] ForwardOptions forward_options() const {
    const DType activations = spec_.activation_dtype(layout_.traits.is_host);
    return {stage_.is_training(),          activations,        graph_.control, spec_.seed,
            layout_.own_gradient_offset(), run_.batch_facts(), false,          activations != spec_.precision};
  }

  std::vector<TensorId> model_inputs(const std::vector<TensorId>& batch) {
    const DType dtype = run_.model->input_dtype(forward_options().precision);
    std::vector<TensorId> inputs(run_.model->inputs().size());
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = run_.fields[i].convert(graph_, batch[i], dtype);
    return inputs;
  }

  // Gives the loss's totals.
  TensorId add_loss(std::size_t index, const std::vector<ModelValue>& outputs, const std::vector<TensorId>& batch) {
    const LossSpec& loss = spec_.losses[index];
    const ModelValue value = outputs[loss.output];
    if (!loss.has_target()) {
      const TensorId totals = graph_.fixed(exchange_.step.losses[index]);
      graph_.add_node(make_op<ops::SummedLoss>(run_.divisor_of(loss)), {value.tensor, value.count, graph_.loss_scale()},
                      {totals});
      return totals;
    }
    ops::Loss op(run_.settings_of(loss), run_.model->outputs()[loss.output].classes(), run_.divisor_of(loss));
    ops::LossOperands operands{ops::loss_input(graph_, value.tensor, op.settings.kind), batch[loss.target],
                               graph_.control, graph_.fixed(exchange_.step.losses[index]), graph_.loss_scale()};
    const auto reads_it_too = [&](const LossSpec& other) {
      return &other != &loss && outputs[other.output].tensor == value.tensor;
    };
    const bool is_compared =
        !stage_.is_training() && std::ranges::count(run_.comparisons, loss.output, &Comparison::output) > 0;
    if (loss.weights) operands.weights = batch[*loss.weights];
    if (loss.weights && spec_.precision == DType::f16) {
      operands.output = ops::cast(graph_, operands.output, DType::f32);  // weights may lie outside fp16's range
    } else if (op.settings.kind == ops::LossKind::cross_entropy && !is_compared &&
               std::ranges::none_of(spec_.losses, reads_it_too)) {
      operands.output = pad_classes(graph_, operands.output);  // for the tensor cores
    }
    if (run_.model->outputs()[loss.output].has_padding()) {
      operands.target = graph_.apply(make_op<ops::MaskTargets>(), {operands.target, value.mask});
    }
    if (!stage_.is_training()) add_validation_state(index, op, operands);
    ops::loss(graph_, operands, op, stage_.is_training());
    return operands.totals;
  }

  // What a validation carries from step to step: the counts for the mean IoU, and dice's sums over a sample's tiles.
  void add_validation_state(std::size_t index, ops::Loss& op, ops::LossOperands& operands) {
    if (&spec_.losses[index] == run_.segmentation_loss()) {
      graph_.add_node(make_op<ops::CountClasses>(),
                      {ops::cast(graph_, operands.output, layout_.dtype), operands.target, graph_.control},
                      {graph_.fixed(exchange_.class_counts)});
    }
    const std::int64_t tiles = run_.order_of(false, stage_.set).tiles;
    if (const Tensor& sums = exchange_.dice_sums[index]; sums.type.count() > 0 && tiles > 1) {
      op.tiles = tiles;
      operands.dice_sums =
          graph_.add_tensor(ops::Loss::dice_sums_type(graph_.shape(operands.output)[0], op.classes), sums.place);
    }
  }

  // Whether every sample adds the same to the loss's denominator, so that a rank knows its own part in the mean.
  [[nodiscard]] bool has_even_denominator(const LossSpec& loss) const {
    return loss.has_target() && !loss.weights && loss.settings.class_weights.empty() && !loss.settings.ignored_class &&
           spec_.data.fields[loss.target].fill.empty() && spec_.data.fields[loss.target].pad_to == 0 &&
           !run_.model->outputs()[loss.output].has_padding() && spec_.data.loading.augmentation.padding == io::Pixels{};
  }

  // A lone loss is divided by its denominator in the update. Several have one each, which must be known before their
  // gradients mix.
  TensorId weighted_sum(const std::vector<TensorId>& losses) {
    if (exchange_.has_lone_loss()) return losses[0];
    std::vector<TensorId> inputs{graph_.control};
    inputs.insert(inputs.end(), losses.begin(), losses.end());
    const TensorId denominators = graph_.apply(make_op<ops::LossDenominators>(), inputs);
    const auto is_even = [&](const LossSpec& loss) { return has_even_denominator(loss); };
    if (!spec_.sync.steps_alone() && !std::ranges::all_of(spec_.losses, is_even)) graph_.sum_over_ranks(denominators);
    inputs.insert(inputs.begin() + 1, denominators);

    std::vector<ops::WeightedLossSum::Term> terms;
    std::vector outputs{graph_.fixed(exchange_.step.sum)};
    for (const LossSpec& loss : spec_.losses) {
      terms.push_back({loss.weight, run_.divisor_of(loss) / layout_.gradient_divisor});
      outputs.push_back(graph_.add_tensor({{1}, DType::f64}));
    }
    graph_.add_node(make_op<ops::WeightedLossSum>(terms), inputs, outputs);
    return outputs[0];
  }

  // A sparse gradient or a statistic that is not finite spoils the loss, which all ranks see at the period's end.
  void skip_step_if_non_finite(const SparseTables& tables) {
    std::vector<TensorId> checked = tables.gradient_values();
    if (const std::size_t bytes = layout_.state.statistic_bytes()) {
      checked.push_back(graph_.flat({Region::statistics}, bytes));
      if (run_.model->is_captured()) checked.back() = without_infinities(checked.back());
    }
    for (const TensorId x : checked) {
      add_guard(graph_, exchange_.step.sum, graph_.apply(make_op<ops::SquaredNorm>(), {x}));
    }
  }

  // A captured model's running maximum may start at one.
  TensorId without_infinities(TensorId x) {
    ops::StridedBuilder builder(graph_);
    const auto formula = [](ops::ExpressionBuilder& terms, const std::vector<ops::Term>& values) {
      const ops::Term size = call(math::Function::abs, values[0]);
      return where(call(math::Function::equal, size, terms.constant(ops::kInfinity)), terms.constant(0), size);
    };
    return builder.map(graph_.shape(x), {builder.whole(x)}, layout_.dtype, formula).tensor;
  }

  const ResolvedRun& run_;
  const RunSpec& spec_;
  const ReplicaLayout& layout_;
  const Exchange& exchange_;
  const SyncStrategy& sync_;
  Stage stage_;
  std::int64_t rows_;
  ReplicaGraph graph_;
};

}  // namespace

Graph step_graph(const ResolvedRun& run, const ReplicaLayout& layout, const SyncStrategy& sync, Stage stage,
                 std::optional<std::size_t> activation_limit) {
  return StepBuilder(run, layout, sync, stage).build(activation_limit);
}

}  // namespace tutti
