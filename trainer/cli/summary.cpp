#include <algorithm>
#include <array>
#include <filesystem>

#include "io/files/unicode.h"
#include "io/weights/model_weights.h"
#include "runtime/base/text.h"
#include "runtime/exec/roofline.h"
#include "runtime/graph/print.h"
#include "trainer/cli/commands.h"
#include "trainer/compile/training_plan.h"
#include "trainer/run/resolve.h"
#include "trainer/run/step_trial.h"

namespace tutti {
namespace {

std::string format_flops(double flops) {
  return flops < 0x1p62 ? format_count(std::int64_t(flops)) : fmt::format("{:.3e}", flops);
}

std::string kind_of(const LayerSummary& layer) {
  std::string kind = layer.kind + (layer.from.empty() ? "" : " from " + io::printable(join(layer.from)));
  if (layer.frozen_parameters == 0) return kind;
  return kind + (layer.frozen_parameters == layer.parameters ? " (frozen)" : " (partly frozen)");
}

void print_layers(const TrainingPlan& plan) {
  using Row = std::array<std::string, 5>;
  std::vector<Row> rows{{"layer", "kind", "output", "parameters", "forward FLOPs"}};
  for (const Model::Input& input : plan.run.model->inputs()) {
    rows.push_back({input.name == "input" ? "" : input.name, "input", to_string(input.sample), "", ""});
  }
  for (const LayerSummary& layer : plan.run.model->layers()) {
    rows.push_back({io::printable(layer.name),
                    std::string(2 * static_cast<std::size_t>(layer.depth), ' ') + kind_of(layer),
                    to_string(layer.output), format_count(layer.parameters), format_flops(layer.flops)});
  }
  std::array<std::size_t, 5> widths{};
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const Row& row : rows) {
    fmt::print("{:<{}}  {:<{}}  {:<{}}  {:>{}}  {:>{}}\n", row[0], widths[0], row[1], widths[1], row[2], widths[2],
               row[3], widths[3], row[4], widths[4]);
  }
}

void print_totals(const TrainingPlan& plan) {
  const std::int64_t local_batch = plan.run.local_batch();
  fmt::print("\nparameters: {}\n", format_count(plan.layout.state.parameter_count()));
  if (const std::int64_t frozen = plan.layout.state.frozen_count()) {
    fmt::print("frozen: {}; trained: {}\n", format_count(frozen),
               format_count(plan.layout.state.parameter_count() - frozen));
  }
  fmt::print("FLOPs for a sample, forward and backward: {}\n",
             format_flops(plan.first_graph().flops() / static_cast<double>(local_batch)));

  fmt::print("\nPlanned memory of one CPU rank in {} on a node, with local batches of up to {} samples:\n",
             plan.layout.place.ranks, local_batch);
  const auto print = [](std::string_view name, std::size_t bytes) {
    fmt::print("{}: {} bytes ({})\n", name, bytes, format_bytes(bytes));
  };
  print("arena", plan.bytes[Region::arena]);
  print("weights", plan.weight_bytes());
  print("gradients", plan.gradient_bytes());
  print("optimizer state", plan.optimizer_bytes());
  print("batches", plan.batch_bytes());
  print("total", plan.device_bytes());
  fmt::print("Libraries, the kernels' workspace and cached data come on top.\n");
}

void print_estimate(const RunSpec& spec, const TrainingPlan& plan, const std::string& gpu) {
  const std::vector<OpEstimate> ops = estimate_step(plan.first_graph(), gpu, spec.precision, spec.device.gpu.tf32);
  const double seconds = total_seconds(ops);
  fmt::print("\nEstimated step on one {} in {}, without loading or communication: {:.2f} ms, {:.0f} samples/s\n", gpu,
             to_string(spec.precision), 1000 * seconds, static_cast<double>(plan.run.local_batch()) / seconds);
  fmt::print("{:<42} {:>8} {:>10} {:>10} {:>8}\n", "op", "launches", "GFLOP", "MB", "ms");
  for (const OpEstimate& op : ops) {
    fmt::print("{:<42} {:>8} {:>10.1f} {:>10.1f} {:>8.3f}\n", op.op, op.launches, op.flops / 1e9, op.bytes / 1e6,
               1000 * op.seconds);
  }
  fmt::print("This is an estimate from the GPU's data sheet, not a measurement.\n");
}

// The step that ends a period has the averaging and the update too.
void print_graph(const TrainingPlan& plan) {
  Console(false).print("\nThe ops of a training step, in order:\n" +
                       to_string(plan.stages.at(typical_period(plan).back()).graph));
}

// A plan is of use before the weights have been fetched.
void print_initial_weights(const RunSpec& spec, const TrainingPlan& plan) {
  if (!spec.initial_weights) return;
  const std::string& path = *spec.initial_weights;
  std::error_code error;
  fmt::print("\ninit.weights: {}\n",
             io::printable(std::filesystem::exists(path, error)
                               ? check_initial_weights(plan.layout.state, path, spec.weight_rules)
                               : fmt::format("there is no file '{}' yet", path)));
}

}  // namespace

void summary(Communicator& communicator, const RunArguments& arguments, const SummaryOptions& options) {
  on_first_rank(communicator, [&] {
    const int count = options.ranks.value_or(communicator.place().ranks);
    const RankPlace place{.ranks = count, .local_ranks = count};
    const auto spec = std::make_shared<const RunSpec>(read_run_spec(arguments.run_file, arguments.overrides));
    RunData data(*spec, survey_data(spec->data), place);
    const TrainingPlan plan(resolve_run(spec, data, {place, {}, wants_shared_memory(*spec, place)}));
    print_layers(plan);
    print_totals(plan);
    print_initial_weights(*spec, plan);
    std::optional<TrainingPlan> on_gpu;
    if (!options.gpu.empty()) {
      on_gpu.emplace(plan.run.moved_to({place, {.is_host = false}, false}, plan.run.local_batch()));
      print_estimate(*spec, *on_gpu, options.gpu);
    }
    if (options.graph) print_graph(on_gpu ? *on_gpu : plan);
  });
}

}  // namespace tutti
