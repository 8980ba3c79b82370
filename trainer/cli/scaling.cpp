#include "trainer/cli/scaling.h"

#include "io/files/unicode.h"
#include "io/formats/yaml/yaml.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/comm/watch.h"
#include "trainer/diagnostics/scaling/model.h"
#include "trainer/run/data_setup.h"
#include "trainer/run/open_device.h"
#include "trainer/run/same_job.h"

namespace tutti {
namespace {

constexpr double kBytesPerGigabit = 1e9 / 8;
constexpr double kMicro = 1e-6;
constexpr double kMilli = 1e-3;
constexpr int kMostRanks = 1024;

// Ordinary 10 Gbit/s Ethernet.
constexpr Link kAssumedLink{30 * kMicro, 10 * kBytesPerGigabit, 0};

double samples_per_second(const Prediction& prediction, std::int64_t share) {
  return static_cast<double>(share * prediction.ranks) / prediction.iteration_seconds;
}

void print_table(const Cluster& cluster, const char* link_source, std::int64_t share,
                 const std::vector<Prediction>& predictions) {
  fmt::print("compute: {:.2f} ms for a rank's {} samples, in a step that averages (measured)\n",
             cluster.times.ending_step / kMilli, share);
  fmt::print("link: {:.3g} Gbit/s a node; latency: {:.0f} us ({}); ranks a node: {}\n",
             cluster.link.bytes_per_second / kBytesPerGigabit, cluster.link.latency / kMicro, link_source,
             cluster.ranks_per_node);
  fmt::print(
      "\nA prediction, not a measurement. It keeps {} samples a rank, and assumes no slow rank and no wait for data.\n",
      share);
  constexpr const char* kRow = "{:>5}  {:>5}  {:>6}  {:>12}  {:>8}  {:>13}  {:>13}  {:>10}\n";
  fmt::print(kRow, "ranks", "nodes", "every", "iteration ms", "sync ms", "a node sends", "samples/sec", "efficiency");
  for (const Prediction& row : predictions) {
    fmt::print(kRow, row.ranks, row.nodes, row.every, fmt::format("{:.2f}", row.iteration_seconds / kMilli),
               fmt::format("{:.2f}", row.sync_seconds / kMilli), format_bytes(static_cast<std::size_t>(row.link_bytes)),
               format_count(static_cast<std::int64_t>(samples_per_second(row, share))),
               fmt::format("{:.0f}%", 100 * row.efficiency()));
  }
}

void print_json(const Cluster& cluster, const char* link_source, std::int64_t share,
                const std::vector<Prediction>& predictions) {
  std::vector<std::string> rows;
  rows.reserve(predictions.size());
  for (const Prediction& row : predictions) {
    rows.push_back(fmt::format(R"({{"ranks":{},"nodes":{},"every":{},"iteration_ms":{},"sync_ms":{},"node_bytes":{},)"
                               R"("samples_per_second":{},"efficiency":{}}})",
                               row.ranks, row.nodes, row.every, row.iteration_seconds / kMilli,
                               row.sync_seconds / kMilli, row.link_bytes, samples_per_second(row, share),
                               row.efficiency()));
  }
  fmt::print(R"({{"compute_ms":{},"gigabits":{},"latency_us":{},"link":"{}","ranks_per_node":{},"predictions":[{}]}})"
             "\n",
             cluster.times.ending_step / kMilli, cluster.link.bytes_per_second / kBytesPerGigabit,
             cluster.link.latency / kMicro, link_source, cluster.ranks_per_node, join(rows, ","));
}

}  // namespace

void scaling(Communicator& communicator, const RunArguments& arguments, const ScalingOptions& options) {
  require_same_build(communicator);
  RunSpec spec;
  together(communicator, [&] { spec = read_run_spec(arguments.run_file, arguments.overrides); });
  set_collective_timeout(spec.device.gpu.timeout_seconds);
  require_same(communicator, to_yaml(spec.document), "the run file");
  spec.sync.warmup = 0;
  spec.initial_weights.reset();
  const OpenedDevice opened = open_device(communicator, spec.device);
  survey_data(spec.data, communicator);
  auto run = std::make_unique<Session>(spec, communicator, *opened.device);
  if (measure_data(spec, run->data().train(), communicator)) {
    run = std::make_unique<Session>(spec, communicator, *opened.device);
  }
  run->prepare();

  Cluster cluster = measure_cluster(*run, communicator, kAssumedLink);
  if (options.gigabits) cluster.link = {cluster.link.latency, *options.gigabits * kBytesPerGigabit, 0};
  if (options.microseconds) cluster.link.latency = *options.microseconds * kMicro;
  cluster.ranks_per_node = options.ranks_per_node.value_or(cluster.ranks_per_node);
  const char* link_source = options.gigabits ? "given" : (cluster.link_is_measured ? "measured" : "assumed");
  on_first_rank(communicator, [&] {
    std::vector<Prediction> predictions;
    for (int ranks = 2; ranks <= kMostRanks; ranks *= 2) {
      try {
        predictions.push_back(predict_scaling(spec, run->plan(), cluster, ranks));
      } catch (const InputError& error) {
        fmt::print(stderr, "tutti: warning: {} ranks or more cannot run this: {}\n", ranks,
                   io::printable(error.what()));
        break;
      }
    }
    (options.json ? print_json : print_table)(cluster, link_source, run->plan().share(), predictions);
  });
}

}  // namespace tutti
