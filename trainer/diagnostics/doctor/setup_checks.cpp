#include <array>

#include "trainer/diagnostics/doctor/checks.h"

namespace tutti::doctor {
namespace {

constexpr int kAmpere = 8;  // the first with tensor cores for bf16 and TF32

bool lacks_cudnn(const Rank& rank) { return rank.unused_gpu.find("libcudnn") != std::string::npos; }

// Those from before AVX2 and FMA.
bool is_old_blis_kernel(const std::string& kernel) {
  constexpr std::array<std::string_view, 5> kOld{"penryn", "sandybridge", "bulldozer", "piledriver", "steamroller"};
  return std::ranges::find(kOld, kernel) != kOld.end();
}

std::optional<Finding> unused_gpu(const Diagnosis& d, const Rank& rank) {
  const auto local_ranks = std::ranges::count(d.m.ranks, rank.host, &Rank::host);
  if (rank.gpu.visible > local_ranks) {
    const auto more = static_cast<double>(rank.gpu.visible) / static_cast<double>(local_ranks);
    return Finding{.check = "backend",
                   .evidence = fmt::format("{} has {} GPUs but {}, and a rank uses one GPU", rank.host,
                                           rank.gpu.visible, plural(local_ranks, "rank")),
                   .fix = fmt::format("tutti-mpirun --gpus {}", rank.gpu.visible),
                   .likely_gain = more - 1};
  }
  if (rank.unused_gpu.empty() || lacks_cudnn(rank)) return std::nullopt;
  return Finding{.check = "backend",
                 .evidence = fmt::format("{} has a GPU, but trains on the CPU: {}", rank.host, rank.unused_gpu),
                 .fix = rank.gpu_is_usable ? set("device=cuda") : "tutti devices  # until it lists the GPU",
                 .likely_gain = 10};
}

std::optional<Finding> slow_cpu_code(const Diagnosis& /*d*/, const Rank& rank) {
  const bool has_avx2 = rank.best_vector_level != "baseline";
  if (rank.vector_level == "baseline" && has_avx2) {
    return Finding{
        .check = "backend",
        .evidence = fmt::format("the kernels run generic code, though the CPU has {}", rank.best_vector_level),
        .fix = "unset TUTTI_VECTOR_LEVEL",
        .likely_gain = 2,
        .remedy = Remedy::vector_level};
  }
  if (rank.blis_kernel != "generic" && !(has_avx2 && is_old_blis_kernel(rank.blis_kernel))) return std::nullopt;
  return Finding{.check = "backend",
                 .evidence = fmt::format("BLIS runs its '{}' kernel, which is a generic one for this CPU. It does the "
                                         "products in fp64, and those with no side under 513",
                                         rank.blis_kernel),
                 .fix = rank.blis_kernel == "generic"
                            ? "./configure auto && make install  # in the source of a newer BLIS"
                            : "unset BLIS_ARCH_TYPE",
                 .likely_gain = 0.5};
}

std::optional<Finding> debug_build(const Diagnosis& d, const Rank& rank) {
  if (rank.slow_build.empty()) return std::nullopt;
  return Finding{.check = "backend",
                 .evidence = "this is a debug build: it was compiled " + rank.slow_build,
                 .fix = "launch/build.sh -DCMAKE_BUILD_TYPE=Release -DTUTTI_SANITIZE=OFF",
                 .likely_gain = d.on_gpu() ? 0.1 : 5};
}

std::optional<Finding> wrong_cudnn(const Diagnosis& /*d*/, const Rank& rank) {
  const bool is_missing = lacks_cudnn(rank);
  if (!is_missing && rank.gpu.cudnn.find("built for") == std::string::npos) return std::nullopt;
  return Finding{
      .check = "cudnn",
      .evidence = is_missing ? fmt::format("cuDNN is missing or of the wrong version, so {} trains on the CPU: {}",
                                           rank.host, rank.unused_gpu)
                             : fmt::format("{} loads cuDNN {}. An older one may lack kernels, so that slower ones run",
                                           rank.host, rank.gpu.cudnn),
      .fix = R"(export LD_LIBRARY_PATH="$CUDNN_ROOT/lib:$LD_LIBRARY_PATH"  # the cuDNN that Tutti was built with)",
      .likely_gain = is_missing ? 10 : 0.2};
}

void check_precision(Diagnosis& d) {
  if (d.m.precision == "fp64") {
    d.add({.check = "precision",
           .evidence = "the run is in fp64, which has twice the bytes of fp32 and at most half its speed",
           .fix = set("precision=fp32"),
           .gain = 1,
           .remedy = Remedy::setting});
    return;
  }
  const auto has_tensor_cores = [](const Rank& rank) { return rank.gpu.capability >= kAmpere; };
  const std::string fix = set("precision=bf16");
  if (d.m.precision != "fp32" || d.measured_gain(fix).value_or(1) < 0.1) return;  // too small a model to gain
  if (const double share = std::ranges::min(d.m.ranks, {}, &Rank::bf16_share).bf16_share; share >= 0.5) {
    d.add({.check = "precision",
           .evidence =
               fmt::format("the run is in fp32, which leaves the CPU's bf16 units idle. They could take {:.0f}% of "
                           "its arithmetic",
                           100 * share),
           .fix = fix,
           .likely_gain = share / 2,
           .remedy = Remedy::setting});
  }
  if (!std::ranges::all_of(d.m.ranks, has_tensor_cores)) return;
  const Gpu& gpu = d.m.ranks[0].gpu;
  d.add({.check = "precision",
         .evidence = gpu.tf32
                         ? fmt::format("the run is in TF32, which has half the speed of bf16 on the {}", gpu.name)
                         : fmt::format("the run is in fp32, which leaves the tensor cores of the {} idle. If bf16 is "
                                       "too coarse, gpu.tf32=true is {:.1f} times as fast by estimate. PyTorch's "
                                       "convolutions use TF32 by default",
                                       gpu.name, gpu.tf32_gain),
         .fix = fix,
         .likely_gain = gpu.tf32 ? 0.5 : 2,
         .remedy = Remedy::setting});
}

Finding swapping(const Rank& rank) {
  return Finding{
      .check = "memory",
      .evidence = fmt::format("{} is swapping: {} of the rank's memory is out, and it waits for {} pages a second",
                              rank.host, size_text(rank.swapped_bytes), count_text(rank.pace.major_faults_per_second)),
      .fix = set("data.memory=256MiB"),
      .gain = gain_from(rank.use.absent + rank.pace.etl / rank.pace.iteration)};
}

std::optional<Finding> lack_of_memory(const Diagnosis& d, const Rank& rank) {
  constexpr double kNotableFaults = 20;
  const bool swaps = rank.swapped_bytes > 0 && rank.pace.major_faults_per_second >= kNotableFaults;
  if (swaps && is_timed(d.m)) return swapping(rank);
  constexpr double kNear = 0.8;
  constexpr double kSafe = 0.7;
  const double needed = d.on_gpu() ? rank.planned_bytes : std::max(rank.planned_bytes, rank.resident_bytes);
  if (rank.budget_bytes == 0 || needed < kNear * rank.budget_bytes) return std::nullopt;
  const double excess = needed - kSafe * rank.budget_bytes;
  const auto local_batch = static_cast<std::int64_t>(static_cast<double>(d.local_batch()) *
                                                     (1 - excess / std::max(rank.activation_bytes, 1.0)));
  const auto local_ranks = static_cast<double>(std::ranges::count(d.m.ranks, rank.host, &Rank::host));
  std::string fix = fmt::format("#SBATCH --mem={:.0f}M", needed * local_ranks / kSafe / 0x1p20);
  if (d.on_gpu()) fix = set(d.m.precision == "fp64" ? "precision=fp32" : "sync.shard_optimizer=true");
  if (local_batch > 0) fix = set_batch(d.m, local_batch * d.ranks());
  constexpr double kProgramBytes = 128 * 0x1p20;
  if (const double for_data = needed - rank.planned_bytes - excess - kProgramBytes; for_data > kProgramBytes) {
    fix = set(fmt::format("data.memory={:.0f}MiB", for_data * local_ranks / 0x1p20));
  }
  return Finding{.check = "memory",
                 .evidence = fmt::format("a rank needs {} of the {} of {}memory that it may have ({}), {} of it for "
                                         "activations. A little more, of this job or another, ends the run",
                                         size_text(needed), size_text(rank.budget_bytes), d.on_gpu() ? "GPU " : "",
                                         percent(needed / rank.budget_bytes), size_text(rank.activation_bytes)),
                 .fix = fix};
}

}  // namespace

void check_setup(Diagnosis& d) {
  for (const auto rule : {unused_gpu, slow_cpu_code, debug_build, wrong_cudnn}) d.add_worst(rule);
  check_precision(d);
  d.add_worst(lack_of_memory);
}

}  // namespace tutti::doctor
