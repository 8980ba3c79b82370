#include "trainer/compile/memory_check.h"

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/graph/pieces.h"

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

std::size_t less_or_zero(std::size_t bytes, std::size_t taken) { return bytes - std::min(bytes, taken); }

// Rank 0 copies what the ranks have in common, and each rank what is its own. Tables are copied only into spare room.
std::size_t checkpoint_bytes(const TrainingPlan& plan) {
  if (!plan.spec().checkpoint.enabled) return 0;
  const ReplicaLayout& layout = plan.layout;
  const std::size_t moments = layout.flat_bytes() * math::moment_count(plan.spec().optimizer.rule);
  const std::size_t common =
      plan.bytes[Region::parameters] + plan.bytes[Region::statistics] + plan.bytes[Region::sync] + moments;
  std::vector<SavedTensor> of_sync;
  plan.sync->list_state(layout, of_sync);
  std::size_t own = 0;
  std::size_t largest = 0;
  for (const SavedTensor& tensor : of_sync) {
    if (!tensor.merge_scale) continue;
    own += tensor.type.bytes();
    largest = std::max(largest, tensor.type.bytes());
  }
  if (plan.spec().sync.averages_change()) {
    own += moments;
    for (const StateTensor& tensor : layout.state.tensors())
      if (tensor.place.region == Region::parameters) largest = std::max(largest, tensor.type.bytes());
  }
  own += 2 * largest;                                                             // while the ranks' tensors are merged
  if (moments > 0 && layout.splits_update()) own += plan.bytes[Region::moments];  // on their way to rank 0
  return own + (layout.place.node == 0 ? common / layout.place.local_ranks : 0);
}

// Initial and final weights pass in pieces, each held as doubles and in two other forms.
std::size_t passing_weight_bytes(const ParameterStore& state) {
  std::int64_t values = 0;
  for (const StateTensor& tensor : state.tensors())
    for_each_piece(tensor, [&](const Piece& piece) { values = std::max(values, piece.type.count()); });
  return 2 * sizeof(double) * values;
}

// What the plan's device_bytes() may come to.
std::size_t device_room(const TrainingPlan& plan, const MemoryBudget& budget) {
  if (!plan.layout.traits.is_host) return budget.device;
  return std::min(budget.device, less_or_zero(budget.host, HostNeeds(plan, budget).total()));
}

// 0 if not even one sample fits.
std::int64_t largest_local_batch_that_fits(const TrainingPlan& plan, MemoryBudget budget) {
  budget.host -= budget.host / 64;  // the next job may find a little less
  std::int64_t fits = 0;
  for (std::int64_t too_large = plan.run.local_batch(); too_large - fits > 1;) {
    const std::int64_t rows = fits + (too_large - fits) / 2;
    const TrainingPlan smaller = plan_within(plan.run.moved_to(plan.run.setting, rows), budget);
    (smaller.device_bytes() <= device_room(smaller, budget) ? fits : too_large) = rows;
  }
  return fits;
}

std::string remedy(const TrainingPlan& plan, const MemoryBudget& budget) {
  const std::int64_t rows = largest_local_batch_that_fits(plan, budget);
  if (rows == 0) return "No batch is small enough: shrink the model, or use more memory";
  if (plan.spec().data.batch_is_per_rank)
    return fmt::format("The largest data.batch_size_per_rank that fits is {}", rows);
  return fmt::format("The largest data.batch_size that fits is {}", rows * plan.layout.place.ranks);
}

std::string describe_needs(const HostNeeds& needs) {
  return fmt::format("The checkpoint's copy takes {}, the loader at least {}, and buffers {}",
                     format_bytes(needs.checkpoint), format_bytes(needs.loader), format_bytes(needs.rest));
}

}  // namespace

HostNeeds::HostNeeds(const TrainingPlan& plan, const MemoryBudget& budget)
    : checkpoint(checkpoint_bytes(plan)),
      loader(budget.readers + plan.prefetch_bytes / plan.spec().data.prefetch),
      batches(plan.layout.traits.is_host ? 0 : plan.prefetch_bytes),
      rest(passing_weight_bytes(plan.layout.state)) {
  constexpr std::size_t kOfLibraries = std::size_t{32} << 20U;
  rest += kOfLibraries + (plan.layout.traits.is_host ? plan.device_bytes() / 128 : 0);
}

std::size_t spare_host_bytes(const TrainingPlan& plan, const MemoryBudget& budget) {
  const std::size_t of_device = plan.layout.traits.is_host ? plan.device_bytes() : 0;
  return less_or_zero(budget.host, of_device + HostNeeds(plan, budget).total());
}

TrainingPlan plan_within(ResolvedRun run, const MemoryBudget& budget) {
  const RecomputeSpec& spec = run.spec->recompute;
  if (spec.when != RecomputeSpec::When::if_needed) return TrainingPlan(std::move(run));
  run.activation_limit = spec.activation_limit;
  TrainingPlan plan(run);
  const std::size_t room = device_room(plan, budget);
  const std::size_t others = plan.device_bytes() - plan.bytes[Region::arena];
  if (plan.device_bytes() <= room || others >= room) return plan;
  run.activation_limit = (room - others) / 10 * 9;  // the kernels' workspace is still to come
  return TrainingPlan(std::move(run));
}

void check_memory(const TrainingPlan& plan, const MemoryBudget& budget) {
  if (const auto limit = plan.spec().recompute.activation_limit; limit && plan.bytes[Region::arena] > *limit) {
    reject(
        "{}: train.activation_limit is {}, but recomputation brings a rank's activations only from {} down to {}. "
        "Raise "
        "it, or lower the batch size",
        plan.spec().path, format_bytes(*limit), format_bytes(plan.plain_arena_bytes),
        format_bytes(plan.bytes[Region::arena]));
  }
  const bool on_host = plan.layout.traits.is_host;
  const HostNeeds needs(plan, budget);
  if (const std::size_t room = device_room(plan, budget); plan.device_bytes() > room) {
    const bool is_of_node = on_host && budget.host < budget.device + needs.total();  // and not of the address space
    const LayerSummary& heaviest =
        largest_layer(plan.run.model->layers(), [](const LayerSummary& l) { return l.parameters; });
    const LayerSummary& widest =
        largest_layer(plan.run.model->layers(), [](const LayerSummary& l) { return element_count(l.output); });
    const std::size_t state_bytes = plan.weight_bytes() + plan.gradient_bytes() + plan.optimizer_bytes();
    reject(
        "the run does not fit in {}: a rank needs {} and has {}{}. Parameters, gradients and optimizer state take {}, "
        "most in layer {} ({}) with {} parameters. Activations take {}, most in layer {} ({}) with samples of shape "
        "{}. Batches take {}. {}{}",
        on_host ? "memory" : "GPU memory", format_bytes(plan.device_bytes() + (is_of_node ? needs.total() : 0)),
        format_bytes(is_of_node ? budget.host : room),
        !on_host && plan.spec().device.gpu.memory_limit ? " under gpu.memory_limit" : "", format_bytes(state_bytes),
        heaviest.name, heaviest.kind, format_count(heaviest.parameters), format_bytes(plan.bytes[Region::arena]),
        widest.name, widest.kind, to_string(widest.output), format_bytes(plan.batch_bytes()),
        is_of_node ? describe_needs(needs) + ". " : "", remedy(plan, budget));
  }
  if (!on_host && needs.total() > budget.host) {
    reject(
        "the run does not fit in the host's memory: a rank needs {} and has {}. Prefetched batches take {}. {}. Lower "
        "data.prefetch, or use more memory",
        format_bytes(needs.total()), format_bytes(budget.host), format_bytes(needs.batches), describe_needs(needs));
  }
}

}  // namespace tutti
