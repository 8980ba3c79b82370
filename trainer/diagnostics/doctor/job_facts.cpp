#include "trainer/diagnostics/doctor/job_facts.h"

#include <unistd.h>

#include "io/loader/memory_plan.h"
#include "runtime/base/resources.h"
#include "runtime/cpu/bf16_units.h"
#include "runtime/cpu/host_watch.h"
#include "runtime/cpu/threads.h"
#include "runtime/cpu/vectorize.h"
#include "runtime/exec/roofline.h"

namespace tutti::doctor {
namespace {

std::string fact(const OpenedDevice& opened, std::string_view key) {
  const auto found = std::ranges::find(opened.facts, key, &DeviceFact::key);
  return found == opened.facts.end() ? "" : found->text;
}

const char* slow_build() {
#ifdef TUTTI_SANITIZE
  return "with sanitizers";
#elif defined(__OPTIMIZE__)
  return "";
#else
  return "without optimisation";
#endif
}

Gpu gpu_facts(const OpenedDevice& opened, const TrainingPlan& plan) {
  if (!opened.gpu) return {};
  const auto free = std::ranges::find(opened.facts, "free_memory", &DeviceFact::key);
  return {.name = opened.gpu->name,
          .uuid = opened.gpu->uuid,
          .capability = opened.gpu->major,
          .visible = opened.visible_gpus,
          .tf32 = fact(opened, "tf32") == "on",
          .staged = fact(opened, "collectives") == "mpi",
          .cudnn = fact(opened, "cudnn"),
          .total_bytes = static_cast<double>(opened.gpu->total_bytes),
          .free_bytes = free->amount,
          .tf32_gain = estimate_tf32_gain(plan.first_graph(), opened.gpu->name)};
}

double bf16_share(const Graph& graph) {
  double flops = 0;
  for (const Node& node : graph.nodes()) {
    if (cpu::bf16_pays({graph, node})) flops += node.op->flops(graph, node);
  }
  return flops / std::max(graph.flops(), 1.0);
}

RankMeasurements rank_facts(const OpenedDevice& opened, const TrainingPlan& plan) {
  RankMeasurements rank;
  rank.host = host_name();
  rank.pid = getpid();
  rank.gpu = gpu_facts(opened, plan);
  rank.unused_gpu = opened.why_no_gpu;
  rank.slow_build = slow_build();
  if (!opened.gpu) {
    rank.blis_kernel = fact(opened, "blis_kernel");
    rank.vector_level = fact(opened, "vector_level");
    rank.best_vector_level = to_string(cpu::supported_vector_level());
    rank.threads = cpu::thread_count();
    rank.bf16_share = bf16_share(plan.first_graph());
  }
  rank.cpus = parse_cpus(fact(opened, "cores"));
  rank.cores = one_for_each_core(rank.cpus);
  rank.allotted_cores = slurm_cores();
  if (rank.allotted_cores == 0)
    rank.allotted_cores = static_cast<int>(one_for_each_core(launchers_cpus(rank.cpus)).size());
  rank.quota = cpu_quota().value_or(0);
  rank.budget_bytes = static_cast<double>(opened.device->memory_budget());
  if (!opened.gpu) rank.budget_bytes += status_bytes("RssAnon:");  // which the budget leaves out, and its use will not
  rank.planned_bytes = static_cast<double>(plan.device_bytes());
  rank.activation_bytes = static_cast<double>(plan.bytes[Region::arena]);
  return rank;
}

bool fits_cache(const io::Split& split, std::size_t budget) {
  return io::MemoryPlan(split.fields(), split.order().samples, budget).slot_bytes == 0;
}

double memory_to_cache(const io::Split& split, std::size_t given) {
  constexpr std::size_t kLeast = std::size_t{16} << 20U;
  const std::size_t spare = available_memory() / 2;
  for (std::size_t memory = std::max(given, kLeast); memory <= spare; memory += memory / 4) {
    if (memory > given && fits_cache(split, memory - memory / 8)) return static_cast<double>(memory);
  }
  return 0;
}

DataFacts data_facts(const DataSpec& spec, const io::Split& split) {
  const io::Field& input = *io::MemoryPlan(split.fields(), split.order().samples, spec.loading.memory).widest;
  const io::StoredArray& array = input.source().parts().front().array;
  const bool streamed = will_stream(split);
  return {.file = array.file,
          .label = input.label(),
          .samples = split.order().samples,
          .streamed = streamed,
          .compressed = !array.filters.empty(),
          .augmented = spec.loading.augmentation.changes_pixels() || spec.loading.augmentation.intensity.any(),
          .shuffle_is_set = spec.loading.shuffle.window != 0 || spec.loading.shuffle.block != 0,
          .threads = spec.loading.threads,
          .memory_to_cache = streamed ? memory_to_cache(split, spec.loading.memory) : 0};
}

// Null if it is sparse or frozen, or another layer uses it too.
const StateTensor* own_dense_weight(const ParameterStore& state, const std::string& layer) {
  const std::string name = layer + ".weight";
  const auto weight = std::ranges::find(state.tensors(), name, &StateTensor::name);
  const bool is_tied = std::ranges::any_of(state.aliases(), [&](const auto& alias) { return alias.second == name; });
  return weight == state.tensors().end() || weight->place.region != Region::parameters || is_tied ? nullptr : &*weight;
}

void add_dense_tables(const TrainingPlan& plan, std::vector<HeavyLayer>& heavy) {
  if (!math::facts_of(plan.spec().optimizer.rule.kind).steps_sparse_tables) return;
  for (const LayerSummary& layer : plan.run.model->layers()) {
    if (layer.kind != "embedding") continue;
    if (const StateTensor* weight = own_dense_weight(plan.layout.state, layer.name)) {
      heavy.push_back({layer.name, layer.kind, static_cast<double>(weight->type.count()),
                       static_cast<double>(weight->type.shape[0]), layer.key + ".embedding.sparse=true"});
    }
  }
}

// The linear layer behind convolutions and a flatten.
void add_flat_head(const TrainingPlan& plan, std::vector<HeavyLayer>& heavy) {
  bool has_convolution = false;
  std::optional<int> flatten;
  int index = -1;  // in the model's own list
  for (const LayerSummary& layer : plan.run.model->layers()) {
    has_convolution = has_convolution || layer.kind.starts_with("conv");
    if (layer.depth > 0) continue;
    ++index;
    // The fix replaces the whole layer, so nothing may go by its name.
    if (!layer.from.empty()) return;
    if (layer.kind == "flatten" && has_convolution && layer.name == std::to_string(index)) flatten = index;
    if (layer.kind.starts_with("global_")) return;
    if (layer.kind != "linear" || !flatten) continue;
    if (own_dense_weight(plan.layout.state, layer.name) == nullptr) return;
    heavy.push_back({layer.name, layer.kind, static_cast<double>(layer.parameters), 0,
                     fmt::format("model.{}=global_avg_pool", *flatten)});
    return;
  }
}

}  // namespace

bool will_stream(const io::Split& split) {
  return !fits_cache(split, std::min(split.settings().memory, available_memory() / 32 * 21));
}

Measurements job_facts(const OpenedDevice& opened, const Session& run) {
  const RunSpec& spec = run.spec();
  const TrainingPlan& plan = run.plan();
  const io::Split& train = run.data().train();
  Measurements m;
  m.precision = to_string(spec.precision);
  m.batch_size = train.order().batch_size;
  m.batch_is_per_rank = spec.data.batch_is_per_rank;
  m.iterations = plan.run.iterations - plan.run.start.iteration;
  m.sync_every = spec.sync.every;
  m.averages_gradients = !spec.sync.steps_alone();
  m.compresses = spec.sync.compression != Compression::none;
  m.may_share_memory = spec.sync.shared_memory;
  m.state_bytes = static_cast<double>(plan.weight_bytes() + plan.optimizer_bytes());
  m.dense_parameters = static_cast<double>(plan.layout.values(plan.layout.state.parameter_bytes()));
  for (const Model::Input& input : plan.run.model->inputs())
    m.input_values += static_cast<double>(element_count(input.sample));
  m.forward_flops = plan.run.model->forward_flops();
  add_dense_tables(plan, m.heavy_layers);
  add_flat_head(plan, m.heavy_layers);
  m.data = data_facts(spec.data, train);
  m.ranks = {rank_facts(opened, plan)};
  return m;
}

}  // namespace tutti::doctor
