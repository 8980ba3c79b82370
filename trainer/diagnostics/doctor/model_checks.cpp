#include <cmath>

#include "runtime/base/text.h"
#include "trainer/diagnostics/doctor/checks.h"

namespace tutti::doctor {
namespace {

constexpr std::int64_t kTinyLocalBatch = 4;
constexpr std::int64_t kSmallLocalBatch = 16;

// With its part of the optimizer's pass.
double time_share_of(const Measurements& m, const HeavyLayer& layer) {
  double share = 0;
  for (const OpTime& op : m.ops) {
    if (op.is_update) {
      share += op.share * layer.parameters / m.dense_parameters;
    } else if (op.layer == layer.name) {
      share += op.share;
    }
  }
  return share;
}

std::optional<Finding> heavy_layer(const Diagnosis& d, const HeavyLayer& layer) {
  const Measurements& m = d.m;
  const double of_parameters = layer.parameters / m.dense_parameters;
  const double of_time = time_share_of(m, layer);
  const double ids = m.input_values * static_cast<double>(m.batch_size);
  const bool is_table = layer.rows > 0;
  const bool dominates = is_table ? layer.parameters >= 1e6 && of_parameters >= 0.5 && layer.rows >= 2 * ids
                                  : layer.parameters >= 8e6 && of_parameters >= 0.9;
  const std::string fix = set(layer.setting);
  if (!dominates || d.measured_gain(fix).value_or(1) < gain_from(kNotableShare)) return std::nullopt;

  std::string evidence =
      fmt::format("layer {} ({}) has {} of the dense parameters", layer.name, layer.kind, percent(of_parameters));
  if (of_time > 0) evidence += fmt::format(", and with their update takes {} of the time", percent(of_time));
  evidence += is_table
                  ? fmt::format(
                        ". Each step clears, averages and updates all its {} rows, though a batch touches at most {}. "
                        "A sparse table moves only those, with no weight decay or clipping",
                        count_text(layer.rows), count_text(ids))
                  : ", since it takes every pixel of a feature map. Pooling first makes it a smaller model, so compare "
                    "their accuracy";
  return Finding{.check = "architecture",
                 .evidence = evidence,
                 .fix = fix,
                 .gain = of_time > 0 ? std::optional(gain_from(of_time)) : std::nullopt,
                 .likely_gain = is_table ? 2.0 : 0.5,
                 .remedy = Remedy::setting};
}

void check_slow_paths(Diagnosis& d) {
  double share = 0;
  const OpTime* slowest = nullptr;
  for (const OpTime& op : d.m.ops) {
    if (op.slow_path.empty()) continue;
    share += op.share;
    if (slowest == nullptr || op.share > slowest->share) slowest = &op;
  }
  if (slowest == nullptr || share < kNotableShare / 2) return;
  constexpr double kUsualSaving = 0.6;
  d.add(
      {.check = "fallback",
       .evidence =
           fmt::format("ops on a slow general path take {} of the time. The longest, with {}, is {} of layer {}: {}",
                       percent(share), percent(slowest->share), slowest->op, slowest->layer, slowest->slow_path),
       .fix =
           "# give that layer channels, groups and heads in multiples of 16, and a plain stride, padding and dilation",
       .gain = gain_from(kUsualSaving * share)});
}

// Without a trial: each weight is fetched and updated for the sake of a few products.
void guess_batch_size(Diagnosis& d) {
  constexpr double kFewProducts = 8;
  const Measurements& m = d.m;
  const double products =
      m.forward_flops / 2 * static_cast<double>(d.local_batch()) / std::max(m.dense_parameters, 1.0);
  if (d.local_batch() > kTinyLocalBatch || products >= kFewProducts || m.data.samples < 64 * m.batch_size) return;
  d.add({.check = "batch-size",
         .evidence = fmt::format("a rank has {} of each batch, so a step is mostly fetching and updating weights",
                                 plural(d.local_batch(), "sample")),
         .fix = set_batch(m, std::int64_t{64} * d.ranks()),
         .likely_gain = 3});
}

}  // namespace

void check_architecture(Diagnosis& d) {
  for (const HeavyLayer& layer : d.m.heavy_layers) {
    if (std::optional<Finding> finding = heavy_layer(d, layer)) d.add(std::move(*finding));
  }
}

void check_fallback(Diagnosis& d) {
  const Measurements& m = d.m;
  if (m.precision == "fp16" && !d.on_gpu()) {
    d.add({.check = "fallback",
           .evidence = "the CPU has no fp16 kernels, so every op converts its tensors to fp32 and back",
           .fix = set("precision=fp32"),
           .likely_gain = 0.3,
           .remedy = Remedy::setting});
  } else if (m.precision != "fp64" && is_timed(m)) {  // fp64 has its own finding, with the same cure
    check_slow_paths(d);
  }
  if (!m.ranks[0].gpu.staged || d.has("sharing")) return;
  d.add({.check = "fallback",
         .evidence = "each step copies the gradients from the GPU to the host and back, since gpu.collectives is mpi",
         .fix = set("gpu.collectives=nccl"),
         .gain = is_timed(m) ? std::optional(gain_from(transfer_seconds(m) / m.ranks[0].pace.iteration)) : std::nullopt,
         .likely_gain = 0.3});
}

// Any model runs somewhat faster on a larger batch, which is no reason to change what it learns.
double batch_gain_needed(const Measurements& m) {
  const Diagnosis d(m);
  if (d.on_gpu() || d.local_batch() <= kTinyLocalBatch) return 0.3;
  return d.local_batch() < kSmallLocalBatch ? 0.6 : 1.5;
}

void check_batch_size(Diagnosis& d) {
  const Measurements& m = d.m;
  if (!is_timed(m)) return;
  // A larger batch spreads any cost that a step has, and these have a better cure.
  const bool is_explained = d.is_crowded() || d.has("architecture") || d.has("communication") || d.has("straggler");
  if (is_explained && d.local_batch() > kTinyLocalBatch) return;
  if (m.batch_speeds.size() < 2) return guess_batch_size(d);

  const double own = m.batch_speeds[0].samples_per_second;
  const double best = std::ranges::max(m.batch_speeds, {}, &BatchSpeed::samples_per_second).samples_per_second;
  if (gain_from((1 - d.loading_share) * (1 - own / best)) < batch_gain_needed(m)) return;
  const BatchSpeed& enough = *std::ranges::find_if(
      m.batch_speeds, [&](const BatchSpeed& speed) { return speed.samples_per_second >= 0.85 * best; });
  std::vector<std::string> speeds;
  speeds.reserve(m.batch_speeds.size());
  for (const BatchSpeed& speed : m.batch_speeds) {
    speeds.push_back(fmt::format("{} at {}", count_text(speed.samples_per_second), speed.batch_size));
  }
  d.add({.check = "batch-size",
         .evidence =
             fmt::format("a rank has {} of each batch, too few to keep its {} busy. Samples/sec by batch size: {}. "
                         "A larger batch may need a larger optimizer.lr",
                         plural(d.local_batch(), "sample"), d.on_gpu() ? "GPU" : "cores", join(speeds, "; ")),
         .fix = set_batch(m, enough.batch_size),
         .gain = gain_from((1 - d.loading_share) * (1 - own / enough.samples_per_second)),
         .gain_is_measured = true});
}

}  // namespace tutti::doctor
