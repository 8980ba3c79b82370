#include <cmath>
#include <set>

#include "runtime/base/text.h"
#include "trainer/diagnostics/doctor/checks.h"

namespace tutti::doctor {
namespace {

bool overlap(const Rank& a, const Rank& b) {
  return a.host == b.host &&
         std::ranges::any_of(a.cpus, [&](int cpu) { return std::ranges::binary_search(b.cpus, cpu); });
}

struct Demand {
  int ranks = 0;
  int threads = 0;
};

template <class Counts>
Demand demand_of(const Measurements& m, Counts counts) {
  Demand demand;
  for (const Rank& rank : m.ranks) {
    if (counts(rank)) demand = {demand.ranks + 1, demand.threads + rank.threads};
  }
  return demand;
}

Demand on_host_of(const Measurements& m, const Rank& rank) {
  return demand_of(m, [&](const Rank& other) { return other.host == rank.host; });
}

Demand on_gpu_of(const Measurements& m, const Rank& rank) {
  return demand_of(m, [&](const Rank& other) { return other.host == rank.host && other.gpu.uuid == rank.gpu.uuid; });
}

// Of the ranks that can run nowhere else. The system moves any other out of the way.
Demand on_cpus_of(const Measurements& m, const Rank& rank) {
  return demand_of(
      m, [&](const Rank& other) { return other.host == rank.host && std::ranges::includes(rank.cpus, other.cpus); });
}

std::string launch_line(const Measurements& m, int ranks_on_host, int cores_each) {
  std::set<std::string> hosts;
  for (const Rank& rank : m.ranks) hosts.insert(rank.host);
  return fmt::format("mpirun -n {} --map-by ppr:{}:node:PE={} -x OMP_NUM_THREADS={}", ranks_on_host * std::ssize(hosts),
                     ranks_on_host, cores_each, cores_each);
}

std::string cpu_names(const Rank& rank) {
  if (rank.cpus.size() > 4) return plural(std::ssize(rank.cpus), "CPU");
  return fmt::format("CPU{} {}", rank.cpus.size() == 1 ? "" : "s", join(rank.cpus));
}

std::optional<Finding> shared_gpu(const Diagnosis& d, const Rank& rank) {
  const Demand demand = on_gpu_of(d.m, rank);
  if (rank.gpu.uuid.empty() || demand.ranks == 1) return std::nullopt;
  const bool has_enough = rank.gpu.visible >= on_host_of(d.m, rank).ranks;
  return Finding{
      .check = "sharing",
      .evidence = fmt::format("{} ranks take turns on one {} of {}{}", demand.ranks, rank.gpu.name, rank.host,
                              rank.gpu.staged ? ", and so average through the host's memory, not NCCL" : ""),
      .fix = has_enough ? set("gpu.ids=null") : "tutti-mpirun --gpus auto",
      .gain = has_enough ? std::optional<double>(demand.ranks - 1)
                         : (is_timed(d.m) ? std::optional(gain_from(transfer_seconds(d.m) / rank.pace.iteration))
                                          : std::nullopt),
      .likely_gain = 0.3};
}

std::optional<Finding> shared_core(const Diagnosis& d, const Rank& rank) {
  const int ranks = on_cpus_of(d.m, rank).ranks;
  if (ranks <= std::ssize(rank.cpus)) return std::nullopt;
  const int local_ranks = on_host_of(d.m, rank).ranks;
  const int cores = usable_cores(rank);
  const bool has_enough = cores >= local_ranks;
  Finding finding{.check = "sharing",
                  .evidence = fmt::format("{} ranks take turns on {} of {}, where the job has {}", ranks,
                                          cpu_names(rank), rank.host, plural(cores, "core")),
                  .fix = launch_line(d.m, std::min(cores, local_ranks), std::max(1, cores / local_ranks)),
                  .likely_gain = 1};
  if (has_enough) {
    finding.gain = ranks / static_cast<double>(rank.cpus.size()) - 1;
    finding.remedy = Remedy::binding;
  }
  return finding;
}

std::optional<Finding> too_many_threads(const Diagnosis& d, const Rank& rank) {
  const int threads = on_cpus_of(d.m, rank).threads;
  const int fitting = fitting_threads(d.m, d.number_of(rank));
  const Demand host = on_host_of(d.m, rank);
  const bool over_quota = rank.quota > 0 && host.threads > 1.25 * rank.quota;
  const bool over_cpus = threads > std::ssize(rank.cpus) && rank.threads > fitting;
  if (!over_cpus && !over_quota) return std::nullopt;
  Finding finding{
      .check = "threads",
      .evidence = over_cpus ? fmt::format("{} threads take turns on {} of {}, and wait for each other in every op",
                                          threads, cpu_names(rank), rank.host)
                            : fmt::format("{} runs {} under a CPU quota of {:.2g} cores, so the job is held "
                                          "up in every period",
                                          rank.host, plural(host.threads, "thread"), rank.quota),
      .fix = fmt::format("export OMP_NUM_THREADS={}", fitting),
      .likely_gain = 1,
      .remedy = Remedy::threads};
  if (rank.threads == fitting) {
    finding.fix = fmt::format("--cpus {}  # for docker run; likewise the CPU limit of another container", host.threads);
    finding.gain = host.threads / rank.quota - 1;
    finding.remedy = Remedy::none;
  }
  return finding;
}

std::optional<Finding> idle_cores(const Diagnosis& d, const Rank& rank) {
  std::set<int> bound;
  for (const Rank& other : d.m.ranks) {
    if (other.host == rank.host) bound.insert(other.cores.begin(), other.cores.end());
  }
  const Demand host = on_host_of(d.m, rank);
  const int cores = usable_cores(rank);
  const int each = cores / host.ranks;
  const int used = std::min(host.threads, static_cast<int>(bound.size()));
  if (4 * used > 3 * each * host.ranks) return std::nullopt;
  const bool by_binding = std::ssize(bound) < std::int64_t{each} * host.ranks;
  constexpr double kUsualEfficiency = 0.6;  // of further threads
  return Finding{
      .check = "threads",
      .evidence = fmt::format("the job uses {} of its {} cores on {}, since it {}", used, cores, rank.host,
                              by_binding ? "is bound to them" : "runs no more threads"),
      .fix = by_binding ? launch_line(d.m, host.ranks, each) : fmt::format("export OMP_NUM_THREADS={}", each),
      .gain = kUsualEfficiency * (static_cast<double>(each * host.ranks) / used - 1),
      .remedy = by_binding ? Remedy::binding : Remedy::threads};
}

const Process* busiest_neighbour(const Measurements& m, const Rank& rank) {
  for (const Rank& looker : m.ranks) {
    if (looker.host != rank.host) continue;
    for (const Process& process : looker.neighbours) {
      const auto is_it = [&](const Rank& own) { return own.host == rank.host && own.pid == process.pid; };
      if (std::ranges::binary_search(rank.cpus, process.cpu) && std::ranges::none_of(m.ranks, is_it)) return &process;
    }
  }
  return nullptr;
}

constexpr const char* kOwnNode = "#SBATCH --exclusive";

// It takes both: a rank also queues behind the job's own threads, and others may use CPUs that it does not need.
std::optional<Finding> busy_cores(const Diagnosis& d, const Rank& rank) {
  double foreign = rank.use.busy;
  for (const Rank& own : d.m.ranks) foreign -= overlap(rank, own) ? own.use.process : 0;
  const double lost = std::min(rank.use.queued, foreign);
  if (lost >= kNotableShare) {
    const Process* neighbour = busiest_neighbour(d.m, rank);
    return Finding{
        .check = "contention",
        .evidence = fmt::format(
            "other processes take {:.1f} cores' worth of {} of {}, and a rank there waits for a CPU {} of the time{}",
            foreign, cpu_names(rank), rank.host, percent(rank.use.queued),
            neighbour != nullptr ? fmt::format(". The busiest is '{}', pid {}", neighbour->name, neighbour->pid) : ""),
        .fix = neighbour != nullptr
                   ? fmt::format("kill -STOP {}  # if it is yours and can wait; -CONT lets it go on", neighbour->pid)
                   : kOwnNode,
        .gain = gain_from(lost)};
  }
  if (rank.use.stolen < 1.5 * kNotableShare) return std::nullopt;
  return Finding{.check = "contention",
                 .evidence = fmt::format("other virtual machines take {} of {} of {}", percent(rank.use.stolen),
                                         cpu_names(rank), rank.host),
                 .fix = "# move to a machine with dedicated cores",
                 .gain = gain_from(rank.use.stolen)};
}

std::optional<Finding> busy_gpu(const Diagnosis& d, const Rank& rank) {
  constexpr double kOwnBytes = 2 * 0x1p30;  // a rank's context, and the buffers of NCCL and the libraries
  const Demand demand = on_gpu_of(d.m, rank);
  const double taken = rank.gpu.total_bytes - rank.gpu.free_bytes;
  if (taken <= demand.ranks * kOwnBytes + 0.02 * rank.gpu.total_bytes) return std::nullopt;
  return Finding{
      .check = "contention",
      .evidence =
          fmt::format("{} of the {} of the {} of {} was in use before training, so another process has the GPU too",
                      size_text(taken), size_text(rank.gpu.total_bytes), rank.gpu.name, rank.host),
      .fix = "nvidia-smi --query-compute-apps=pid,name,used_memory --format=csv  # end it, or choose with gpu.ids",
      .likely_gain = 0.5};
}

}  // namespace

int usable_cores(const Rank& rank) {
  const int allotted = std::max(rank.allotted_cores, static_cast<int>(rank.cores.size()));
  return rank.quota > 0 ? std::clamp(static_cast<int>(rank.quota), 1, allotted) : allotted;
}

int fitting_threads(const Measurements& m, int rank) {
  const Rank& own = m.ranks[rank];
  const int sharers = demand_of(m, [&](const Rank& other) { return overlap(own, other); }).ranks;
  int threads = static_cast<int>(own.cores.size()) / std::max(sharers, 1);
  if (own.quota > 0) threads = std::min(threads, usable_cores(own) / on_host_of(m, own).ranks);
  return std::max(1, threads);
}

void check_cores(Diagnosis& d) {
  const auto add_crowding = [&](const Diagnosis::RankRule& rule) {
    std::ranges::copy(d.add_worst(rule), std::back_inserter(d.crowded));
  };
  d.add_worst(shared_gpu);
  add_crowding(shared_core);
  if (!d.on_gpu()) add_crowding(too_many_threads);
  if (!d.on_gpu() && !d.is_crowded()) d.add_worst(idle_cores);
  d.add_worst(busy_gpu);
  if (is_timed(d.m)) add_crowding(busy_cores);
}

}  // namespace tutti::doctor
