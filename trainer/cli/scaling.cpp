#include <nlohmann/json.hpp>

#include "io/console/console.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "trainer/cli/commands.h"
#include "trainer/diagnostics/scaling/model.h"

namespace tutti {
namespace {

constexpr double kBytesPerGigabit = 1e9 / 8;
constexpr double kMicro = 1e-6;
constexpr double kMilli = 1e-3;
constexpr int kMostRanks = 1024;

// Ordinary 10 Gbit/s Ethernet.
constexpr Link kAssumedLink{30 * kMicro, 10 * kBytesPerGigabit, 0};

double samples_per_second(const Prediction& prediction, std::int64_t local_batch) {
  return static_cast<double>(local_batch * prediction.ranks) / prediction.iteration_seconds;
}

void print_table(const Cluster& cluster, const char* link_source, std::int64_t local_batch,
                 const std::vector<Prediction>& predictions) {
  fmt::print("compute: {:.2f} ms for a rank's {} samples, in a step that averages\n",
             cluster.times.ending_step / kMilli, local_batch);
  fmt::print("link: {:.3g} Gbit/s a node; latency: {:.0f} us ({}); ranks a node: {}\n",
             cluster.link.bytes_per_second / kBytesPerGigabit, cluster.link.latency / kMicro, link_source,
             cluster.ranks_per_node);
  fmt::print(
      "\nA prediction, not a measurement. It keeps {} samples a rank, and assumes no slow rank and no wait for data.\n",
      local_batch);
  constexpr const char* kRow = "{:>5}  {:>5}  {:>6}  {:>12}  {:>8}  {:>13}  {:>13}  {:>10}\n";
  fmt::print(kRow, "ranks", "nodes", "every", "iteration ms", "sync ms", "a node sends", "samples/sec", "efficiency");
  for (const Prediction& row : predictions) {
    fmt::print(kRow, row.ranks, row.nodes, row.every, fmt::format("{:.2f}", row.iteration_seconds / kMilli),
               fmt::format("{:.2f}", row.sync_seconds / kMilli), format_bytes(static_cast<std::size_t>(row.link_bytes)),
               format_count(static_cast<std::int64_t>(samples_per_second(row, local_batch))),
               fmt::format("{:.0f}%", 100 * row.efficiency()));
  }
}

void print_json(const Cluster& cluster, const char* link_source, std::int64_t local_batch,
                const std::vector<Prediction>& predictions) {
  using Json = nlohmann::ordered_json;
  Json json{{"compute_ms", cluster.times.ending_step / kMilli},
            {"gigabits", cluster.link.bytes_per_second / kBytesPerGigabit},
            {"latency_us", cluster.link.latency / kMicro},
            {"link", link_source},
            {"ranks_per_node", cluster.ranks_per_node},
            {"added_bytes_per_second", cluster.add_rate},
            {"predictions", Json::array()}};
  for (const Prediction& row : predictions) {
    json["predictions"].push_back({{"ranks", row.ranks},
                                   {"nodes", row.nodes},
                                   {"every", row.every},
                                   {"iteration_ms", row.iteration_seconds / kMilli},
                                   {"sync_ms", row.sync_seconds / kMilli},
                                   {"node_bytes", row.link_bytes},
                                   {"samples_per_second", samples_per_second(row, local_batch)},
                                   {"efficiency", row.efficiency()}});
  }
  fmt::print("{}\n", json.dump());
}

}  // namespace

void scaling(Communicator& communicator, const RunArguments& arguments, const ScalingOptions& options) {
  RunSpec spec = read_job_spec(communicator, arguments.run_file, arguments.overrides);
  spec.sync.warmup = 0;
  spec.initial_weights.reset();
  const OpenedDevice opened = open_device(communicator, spec.device);
  Session run(spec, communicator, *opened.device);
  run.measure_data();
  std::optional<StepTimes> times;
  if (options.step_ms) times = {*options.step_ms * kMilli, *options.step_ms * kMilli};
  Cluster cluster = measure_cluster(run, communicator, kAssumedLink, times);
  if (options.gigabits) cluster.link = {cluster.link.latency, *options.gigabits * kBytesPerGigabit, 0};
  if (options.microseconds) cluster.link.latency = *options.microseconds * kMicro;
  cluster.ranks_per_node = options.ranks_per_node.value_or(cluster.ranks_per_node);
  const char* link_source = options.gigabits ? "given" : (cluster.link_is_measured ? "measured" : "assumed");
  on_first_rank(communicator, [&] {
    std::vector<Prediction> predictions;
    for (int ranks = 2; ranks <= kMostRanks; ranks *= 2) {
      try {
        predictions.push_back(predict_scaling(run.plan(), cluster, ranks));
      } catch (const InputError& error) {
        print_problem("warning", fmt::format("{} ranks or more cannot run this: {}", ranks, error.what()));
        break;
      }
    }
    (options.json ? print_json : print_table)(cluster, link_source, run.resolved().local_batch(), predictions);
  });
}

}  // namespace tutti
