#include "trainer/compile/memory_check.h"

#include "runtime/base/error.h"
#include "runtime/base/resources.h"
#include "runtime/base/text.h"

namespace tutti {
namespace {

// The innermost layer that is largest by `size`.
template <class Size>
const LayerSummary& largest_layer(const std::vector<LayerSummary>& layers, Size size) {
  const LayerSummary* largest = &layers.back();
  for (std::size_t i = 0; i + 1 < layers.size(); ++i) {
    if (layers[i + 1].depth <= layers[i].depth && size(layers[i]) > size(*largest)) largest = &layers[i];
  }
  return *largest;
}

// 0 if not even one sample fits.
std::int64_t largest_local_batch_that_fits(const TrainingPlan& plan, std::size_t budget) {
  std::int64_t fits = 0;
  for (std::int64_t too_large = plan.run.local_batch(); too_large - fits > 1;) {
    const std::int64_t rows = fits + (too_large - fits) / 2;
    (plan_within(plan.run.moved_to(plan.run.setting, rows), budget).device_bytes() <= budget ? fits : too_large) = rows;
  }
  return fits;
}

std::string remedy(const TrainingPlan& plan, std::size_t budget) {
  const std::int64_t rows = largest_local_batch_that_fits(plan, budget);
  if (rows == 0) return "No batch is small enough: shrink the model, or use more memory";
  if (plan.spec().data.batch_is_per_rank)
    return fmt::format("The largest data.batch_size_per_rank that fits is {}", rows);
  return fmt::format("The largest data.batch_size that fits is {}", rows * plan.layout.place.ranks);
}

}  // namespace

TrainingPlan plan_within(ResolvedRun run, std::size_t budget) {
  const RecomputeSpec& spec = run.spec->recompute;
  if (spec.when != RecomputeSpec::When::if_needed) return TrainingPlan(std::move(run));
  run.activation_limit = spec.activation_limit;
  TrainingPlan plan(run);
  const std::size_t others = plan.device_bytes() - plan.bytes[Region::arena];
  if (plan.device_bytes() <= budget || others >= budget) return plan;
  run.activation_limit = (budget - others) / 10 * 9;  // the kernels' workspace is still to come
  return TrainingPlan(std::move(run));
}

void check_memory(const TrainingPlan& plan, std::size_t budget) {
  if (const auto limit = plan.spec().recompute.activation_limit; limit && plan.bytes[Region::arena] > *limit) {
    reject(
        "{}: train.activation_limit is {}, but recomputation brings a rank's activations only from {} down to {}. "
        "Raise "
        "it, or lower the batch size",
        plan.spec().path, format_bytes(*limit), format_bytes(plan.plain_arena_bytes),
        format_bytes(plan.bytes[Region::arena]));
  }
  const bool on_host = plan.layout.traits.is_host;
  if (plan.device_bytes() > budget) {
    const LayerSummary& heaviest =
        largest_layer(plan.run.model->layers(), [](const LayerSummary& l) { return l.parameters; });
    const LayerSummary& widest =
        largest_layer(plan.run.model->layers(), [](const LayerSummary& l) { return element_count(l.output); });
    const std::size_t state_bytes = plan.weight_bytes() + plan.gradient_bytes() + plan.optimizer_bytes();
    reject(
        "the run does not fit in {}: a rank needs {} and has {}{}. Parameters, gradients and optimizer state take {}, "
        "most in layer {} ({}) with {} parameters. Activations take {}, most in layer {} ({}) with samples of shape "
        "{}. Batches take {}. {}",
        on_host ? "memory" : "GPU memory", format_bytes(plan.device_bytes()), format_bytes(budget),
        !on_host && plan.spec().device.gpu.memory_limit ? " under gpu.memory_limit" : "", format_bytes(state_bytes),
        heaviest.name, heaviest.kind, format_count(heaviest.parameters), format_bytes(plan.bytes[Region::arena]),
        widest.name, widest.kind, to_string(widest.output), format_bytes(plan.batch_bytes()), remedy(plan, budget));
  }
  const std::size_t host_budget = available_memory() / static_cast<std::size_t>(plan.layout.place.local_ranks);
  if (!on_host && plan.prefetch_bytes > host_budget) {
    reject("prefetched batches do not fit in the host's memory: a rank needs {} and has {}. Lower data.prefetch",
           format_bytes(plan.prefetch_bytes), format_bytes(host_budget));
  }
}

}  // namespace tutti
