#include "trainer/step/step_graph.h"

#include "runtime/ops/cast.h"
#include "runtime/ops/class_counts.h"
#include "runtime/ops/collectives.h"
#include "runtime/ops/control.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/sequence.h"
#include "runtime/plan/buckets.h"
#include "runtime/plan/differentiate.h"
#include "runtime/plan/fuse.h"
#include "runtime/plan/fuse_lookups.h"
#include "trainer/model/model_builder.h"
#include "trainer/step/sparse_tables.h"

namespace tutti {
namespace {

// A graph over a replica's memory.
class ReplicaGraph {
 public:
  ReplicaGraph(const RunConfig& config, const ReplicaLayout& layout)
      : config_(config), layout_(layout), control_(fixed(layout.exchange.control)) {}

  Graph take() { return std::move(graph_); }

  void keep_statistics() {
    const Tensor& earlier = layout_.exchange.earlier_statistics;
    if (earlier.type.count() == 0) return;
    graph_.add_node(make_op<ops::Sum>(), {flat({Region::statistics}, earlier.type.bytes())}, {fixed(earlier)});
  }

  void add_model(ModelState& state, bool training, bool accumulate) {
    const TensorId input = layout_.input.convert(graph_, fixed(layout_.exchange.input));
    ModelBuilder builder(graph_, state,
                         {training, config_.seed, control_, layout_.gradient_offset(layout_.place.rank),
                          layout_.place.ranks, config_.precision, input});
    const TensorId result = builder.apply(config_.model, input);
    const TensorId output = ops::cast(graph_, ops::loss_input(graph_, result, config_.loss.kind), layout_.dtype);
    fuse_lookups(graph_);
    fuse_forward(graph_, output);
    const TensorId target = targets_for(output, builder.mask());
    if (!training && layout_.exchange.class_counts.type.count() > 0) {
      graph_.add_node(make_op<ops::CountClasses>(), {output, target, control_}, {fixed(layout_.exchange.class_counts)});
    }
    const TensorId gradient =
        ops::loss(graph_, output, target, control_, fixed(layout_.exchange.step_totals), config_.loss, training);
    if (!training) return;
    differentiate(graph_, output, gradient, accumulate);
    fuse_accumulation(graph_);
  }

  // All that follows the model in a training step.
  void add_step(Stage stage) {
    const bool of_gradients = config_.sync.average == Average::gradients;
    SparseTables tables(graph_, config_, layout_, control_);
    graph_.enter_layer(kAfterModel);
    if (config_.stop.skip_non_finite) guard_own_step(tables);
    if (!of_gradients) add_update(tables, layout_.exchange.step_totals);
    add_to_window_totals(stage == Stage::only || stage == Stage::first);
    if (stage != Stage::only && (of_gradients || layout_.place.ranks > 1)) tables.extend_to_window(of_gradients);
    if (stage != Stage::only && stage != Stage::last) return;
    tables.extend_to_ranks(of_gradients);
    add_averaging(tables);
  }

 private:
  // A sequence's targets are left out at its padded steps.
  TensorId targets_for(TensorId output, TensorId mask) {
    const TensorId target = fixed(layout_.exchange.target);
    const Shape& shape = graph_.shape(output);
    if (mask == kNoTensor || shape.size() != 3 || shape[1] != graph_.shape(mask)[1]) return target;
    return graph_.apply(make_op<ops::MaskTargets>(), {target, mask}, graph_.type(target));
  }

  void add_to_window_totals(bool starts_window) {
    Node& node = graph_.add_node(make_op<ops::Sum>(), {fixed(layout_.exchange.step_totals)},
                                 {fixed(layout_.exchange.window_totals)});
    node.accumulates[0] = !starts_window;
  }

  // On the sum of all ranks' gradients if the layout is shared, else on this rank's.
  void add_update(SparseTables& tables, const Tensor& totals) {
    std::vector<TensorId> gradients(layout_.shared ? layout_.place.ranks : 1);
    for (int rank = 0; rank < std::ssize(gradients); ++rank)
      gradients[rank] = own_part(Region::gradients, layout_.gradient_offset(rank));
    const bool has_dense = layout_.state.parameter_bytes() > 0;
    const bool needs_norm = has_dense && (config_.optimizer.clip_norm || config_.stop.skip_non_finite);
    const TensorId squared_norm = needs_norm ? add_squared_norm(gradients) : kNoTensor;
    add_guard(totals, squared_norm);

    tables.update(fixed(totals));
    if (!has_dense) return;
    ops::Update update;
    update.settings = config_.optimizer.rule;
    update.segments = decay_segments(config_.optimizer, layout_.state, layout_.updated_values(layout_.place.rank));
    update.targets_per_share = layout_.targets_per_share();
    update.clip_norm = config_.optimizer.clip_norm.value_or(0);
    std::vector<TensorId> inputs{control_, fixed(totals), config_.optimizer.clip_norm ? squared_norm : kNoTensor};
    inputs.insert(inputs.end(), gradients.begin(), gradients.end());
    std::vector outputs{own_part(Region::parameters), kNoTensor, kNoTensor};
    for (std::size_t i = 0; i < moment_count(); ++i) {
      outputs[i + 1] = flat({Region::moments, i * layout_.moment_bytes()}, layout_.moment_bytes());
    }
    graph_.add_node(make_op<ops::Update>(update), inputs, outputs);
  }

  // Leaves the gradients' sum in their place. No other rank reads this part of this rank's, so it can go there.
  TensorId add_squared_norm(std::vector<TensorId>& gradients) {
    const TensorId total = own_part(Region::gradients, layout_.gradient_offset(layout_.place.rank));
    if (layout_.shared) graph_.add_node(make_op<ops::Sum>(), gradients, {total});
    gradients = {total};
    const TensorId squared_norm = fixed(layout_.exchange.squared_norm);
    graph_.add_node(make_op<ops::SquaredNorm>(), {total}, {squared_norm});
    if (layout_.shared) add_sum_over_ranks(squared_norm);
    return squared_norm;
  }

  // What it finds spoils the step's loss, and so reaches the window's end on all ranks.
  void guard_own_step(const SparseTables& tables) {
    std::vector<TensorId> checked = tables.gradient_values();
    if (const std::size_t bytes = layout_.state.statistic_bytes()) checked.push_back(flat({Region::statistics}, bytes));
    for (const TensorId x : checked) {
      add_guard(layout_.exchange.step_totals, graph_.apply(make_op<ops::SquaredNorm>(), {x}, {{1}, DType::f64}));
    }
  }

  void add_guard(const Tensor& totals, TensorId squared_norm) {
    const Tensor& earlier = layout_.exchange.earlier_statistics;
    const bool reverts = earlier.type.count() > 0;
    graph_.add_node(make_op<ops::GuardStep>(), {reverts ? fixed(earlier) : kNoTensor, squared_norm},
                    {fixed(totals), reverts ? flat({Region::statistics}, earlier.type.bytes()) : kNoTensor});
  }

  void add_averaging(SparseTables& tables) {
    const std::size_t parameter_bytes = layout_.state.parameter_bytes();
    const bool of_gradients = config_.sync.average == Average::gradients;
    if (of_gradients && !layout_.shared && layout_.place.ranks > 1 && parameter_bytes > 0) {
      reduce_gradients(graph_, parameter_bytes, layout_.dtype, layout_.traits.bucket_bytes);
    }
    add_mean_over_replicas(Region::statistics, layout_.state.statistic_bytes());
    // In shared memory, this is also where a rank learns that all gradients are complete.
    add_sum_over_ranks(fixed(layout_.exchange.window_totals));
    if (of_gradients) {
      add_update(tables, layout_.exchange.window_totals);
      if (layout_.shared) graph_.add_node(make_op<ops::Barrier>(), {}, {});
    } else {
      add_mean_over_replicas(Region::parameters, parameter_bytes);
      add_mean_over_replicas(Region::moments, moment_count() * parameter_bytes);
      tables.average();
    }
  }

  TensorId fixed(const Tensor& tensor) { return graph_.add_tensor(tensor.type, tensor.place); }
  TensorId flat(Place place, std::size_t bytes) {
    return graph_.add_tensor({{layout_.values(bytes)}, layout_.dtype}, place);
  }

  // The values that this rank updates, of the flat parameters or gradients that start at `offset`.
  TensorId own_part(Region region, std::size_t offset = 0) {
    const std::size_t start = layout_.updated_values(layout_.place.rank).begin * size_of(layout_.dtype);
    return flat({region, offset + start}, layout_.moment_bytes());
  }

  [[nodiscard]] std::size_t moment_count() const {
    return static_cast<std::size_t>(math::moment_count(config_.optimizer.rule));
  }

  void add_sum_over_ranks(TensorId x) {
    if (layout_.place.ranks > 1) graph_.add_node(make_op<ops::AllReduce>(), {}, {x});
  }

  void add_mean_over_replicas(Region region, std::size_t bytes) {
    if (bytes == 0 || layout_.place.ranks == 1) return;
    const TensorId x = flat({region}, bytes);
    graph_.add_node(make_op<ops::WeighReplica>(), {control_}, {x});
    add_sum_over_ranks(x);
  }

  const RunConfig& config_;
  const ReplicaLayout& layout_;
  Graph graph_;
  TensorId control_;
};

}  // namespace

Exchange::Exchange(const TensorType& input_type, const TensorType& target_type, std::int64_t counted_classes,
                   const TensorType& statistics_type) {
  const auto next = [&](TensorType type) {
    const Place place{Region::exchange, bytes};
    bytes += round_up(type.bytes(), kAlignment);
    return Tensor{std::move(type), place};
  };
  control = next(ops::StepControl::type());
  input = next(input_type);
  target = next(target_type);
  step_totals = next(ops::LossTotals::type());
  window_totals = next(ops::LossTotals::type());
  squared_norm = next({{1}, DType::f64});
  earlier_statistics = next(statistics_type);
  class_counts = next({{ops::CountClasses::kRows, counted_classes}, DType::f64});
}

Range ReplicaLayout::updated_values(int rank) const {
  const std::int64_t count = values(state.parameter_bytes());
  return shared ? blocked_share_of(count, values(kAlignment), rank, place.ranks) : Range{0, count};
}

Stage stage_of(std::int64_t iteration, Range window) {
  if (iteration + 1 == window.end) return iteration == window.begin ? Stage::only : Stage::last;
  return iteration == window.begin ? Stage::first : Stage::middle;
}

Graph stage_graph(const RunConfig& config, ReplicaLayout& layout, Stage stage) {
  const bool steps_alone = config.sync.average == Average::parameters;
  const bool starts_window = stage == Stage::only || stage == Stage::first;
  ReplicaGraph graph(config, layout);
  if (stage != Stage::validation && (steps_alone || starts_window)) graph.keep_statistics();
  graph.add_model(layout.state, stage != Stage::validation, !steps_alone && !starts_window);
  if (stage != Stage::validation) graph.add_step(stage);
  return graph.take();
}

}  // namespace tutti
