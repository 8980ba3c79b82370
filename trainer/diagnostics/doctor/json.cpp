#include <nlohmann/json.hpp>

#include "trainer/diagnostics/doctor/rules.h"

// NOLINTBEGIN(misc-use-internal-linkage): the library finds these by the namespace of their argument
namespace tutti {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(CpuUse, process, helpers, queued, absent, busy, stolen, stops)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Process, pid, name, cpu, cores)

}  // namespace tutti

namespace tutti::doctor {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Pace, seconds, samples, iteration, etl, sync, typical_sync, read,
                                                decode, transform, sent_bytes, faults_per_second,
                                                major_faults_per_second, stalls, stall_seconds, stall_period,
                                                checkpoint_pause)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Gpu, name, uuid, capability, visible, tf32, tf32_gain, staged, cudnn,
                                                total_bytes, free_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(RankMeasurements, host, pid, gpu, unused_gpu, gpu_is_usable,
                                                blis_kernel, vector_level, best_vector_level, bf16_share, slow_build,
                                                cpus, cores, allotted_cores, quota, threads, budget_bytes,
                                                planned_bytes, activation_bytes, resident_bytes, swapped_bytes,
                                                caching_seconds, pace, use, neighbours)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(DataFacts, file, label, samples, streamed, compressed, augmented,
                                                shuffle_is_set, decodes_again, threads, memory_to_cache, probed_read,
                                                probed_decode)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(HeavyLayer, name, kind, parameters, rows, setting)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(OpTime, op, layer, share, is_update, slow_path)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Experiment, fix, before, after)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(BatchSpeed, batch_size, samples_per_second)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Measurements, precision, batch_size, batch_is_per_rank, iterations,
                                                sync_every, averages_gradients, compresses, shares_memory,
                                                may_share_memory, checkpoint_every, state_bytes, dense_parameters,
                                                forward_flops, input_values, heavy_layers, data, ranks, ops,
                                                batch_speeds, experiments)
// NOLINTEND(misc-use-internal-linkage)

namespace {

using nlohmann::json;

// Paths and the names of processes need not be UTF-8.
std::string text_of(const json& value) { return value.dump(-1, ' ', false, json::error_handler_t::replace); }

}  // namespace

std::string to_json_text(const Findings& findings) {
  json list = json::array();
  for (const Finding& finding : findings) {
    list.push_back({{"check", finding.check},
                    {"rank", finding.rank ? json(*finding.rank) : json()},
                    {"evidence", finding.evidence},
                    {"fix", finding.fix},
                    {"gain", finding.gain ? json(std::round(*finding.gain * 100) / 100) : json()}});
  }
  return text_of({{"findings", list}});
}

std::string to_json_text(const Measurements& measurements) { return text_of(measurements); }

Measurements measurements_from(const std::string& text) { return json::parse(text).get<Measurements>(); }

}  // namespace tutti::doctor
