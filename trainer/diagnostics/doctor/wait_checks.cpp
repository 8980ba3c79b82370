#include <cmath>

#include "io/files/unicode.h"
#include "trainer/diagnostics/doctor/checks.h"

namespace tutti::doctor {
namespace {

std::string copy_to_local_disk(const DataFacts& data) {
  return fmt::format(R"(cp {} "${{TMPDIR:-/tmp}}"  # and train on the copy, on each node's own disk)",
                     io::shell_word(data.file));
}

std::string uncompress(const DataFacts& data) {
  return fmt::format("h5repack -f NONE {} plain.h5  # and train on that", io::shell_word(data.file));
}

// Waiting for a batch, and giving way to the loader on the rank's own cores, which shows as compute. Time in ETL that
// the loader's work cannot account for is the scheduler's.
double share_lost_to_loader(const Rank& rank) {
  const Pace& pace = rank.pace;
  const double work = pace.load() / pace.iteration;
  const double waiting = pace.etl / pace.iteration;
  const double displaced = rank.gpu.name.empty() ? std::min({rank.use.queued, rank.use.helpers, work}) : 0;
  // Some of the queueing falls within the wait.
  return std::min(1 - (1 - waiting) * (1 - displaced), 2 * work);
}

std::string loading_fix(const DataFacts& data, const Pace& pace) {
  const bool reads = pace.read >= std::max(pace.decode, pace.transform);
  const bool decodes = !reads && pace.decode >= pace.transform;
  if (data.streamed && data.memory_to_cache > 0) {
    return set(fmt::format("data.memory={:.0f}MiB", std::ceil(data.memory_to_cache / 0x1p20)));
  }
  if (data.decodes_again && data.shuffle_is_set)
    return set("data.shuffle_window=auto ") + set("data.shuffle_block=auto");
  if (reads) return copy_to_local_disk(data);
  if (decodes && data.compressed) return uncompress(data);
  return data.augmented && !data.streamed
             ? set("data.augment=null") + "  # or start more ranks, each with its own loader"
             : "tutti-mpirun --ranks-per-node auto  # each rank has its own loader";
}

std::optional<Finding> slow_loading(const Diagnosis& d, const Rank& rank) {
  if (!d.is_starved(rank)) return std::nullopt;
  const Pace& pace = rank.pace;
  const double most = std::max({pace.read, pace.decode, pace.transform});
  const char* stage = most == pace.read ? "reading" : (most == pace.decode ? "decoding" : "transforming");
  // When loaders take turns at being late, each rank also waits for the others'.
  const double for_others =
      std::ssize(d.starved) > 1 ? std::max(0.0, pace.sync - transfer_seconds(d.m)) / pace.iteration : 0;
  const double lost = share_lost_to_loader(rank);
  const double computing = (pace.own() - pace.etl) / pace.iteration;
  return Finding{.check = "etl",
                 .evidence = fmt::format(
                     "{} of the time goes to waiting for data, mostly on {} {}. For an iteration of {}, the loader's "
                     "threads take {} to read, {} to decode and {} to transform{}",
                     percent(lost), stage, d.m.data.label, milliseconds(pace.iteration), milliseconds(pace.read),
                     milliseconds(pace.decode), milliseconds(pace.transform),
                     d.m.data.decodes_again ? ". The shuffle has each chunk decoded several times an epoch" : ""),
                 .fix = loading_fix(d.m.data, pace),
                 .gain = gain_from(std::min(lost + for_others, 1 - computing / 8))};
}

std::optional<Finding> slow_caching(const Diagnosis& d, const Rank& rank) {
  constexpr double kLeastSeconds = 3;
  const Measurements& m = d.m;
  const double training = rank.pace.iteration * static_cast<double>(m.iterations);
  const double share = rank.caching_seconds / (rank.caching_seconds + training);
  if (rank.caching_seconds < kLeastSeconds || share < kNotableShare) return std::nullopt;
  const bool decodes = m.data.compressed && m.data.probed_decode > m.data.probed_read;
  return Finding{
      .check = "etl",
      .evidence = fmt::format("the run waits {:.0f} s before its first step, {} {}, and then trains for {:.0f} s",
                              rank.caching_seconds, decodes ? "decoding" : "reading", m.data.label, training),
      .fix = decodes ? uncompress(m.data) : copy_to_local_disk(m.data),
      .gain = gain_from(share)};
}

std::optional<Finding> page_faults(const Diagnosis& /*d*/, const Rank& rank) {
  constexpr double kSecondsEach = 2e-6;
  constexpr double kNotableRate = 20'000;
  const double rate = rank.pace.faults_per_second;
  if (rate < kNotableRate) return std::nullopt;
  return Finding{.check = "allocation",
                 .evidence = fmt::format(
                     "a rank takes {} page faults a second in steady state, so something allocates and frees memory in "
                     "every step, such as an HDF5 filter, MPI or a preloaded library",
                     count_text(rate)),
                 .fix = "export MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4294967296",
                 .gain = gain_from(std::min(0.8, rate * kSecondsEach / rank.threads))};
}

std::optional<Finding> stalls(const Diagnosis& /*d*/, const Rank& rank) {
  const Pace& pace = rank.pace;
  const double share = std::max(pace.stall_seconds / pace.seconds, rank.use.stops > 0 ? rank.use.absent : 0);
  if (share < kNotableShare / 2 || (pace.stall_period == 0 && rank.use.stops < 2)) return std::nullopt;
  std::string evidence = fmt::format("a rank stands still for {} of the time", percent(share));
  if (pace.stall_period > 0) {
    evidence += fmt::format(", for {} every {}", milliseconds(pace.stall_seconds / pace.stalls),
                            milliseconds(pace.stall_period));
  }
  if (rank.use.stops > 0) evidence += fmt::format(". Signals stopped it {}", plural(rank.use.stops, "time"));
  return Finding{
      .check = "allocation",
      .evidence = evidence,
      .fix = fmt::format("ps -eo pid,etimes,time,args --sort=-time | head  # on {}: end what runs at that period",
                         rank.host),
      .gain = gain_from(share)};
}

// A trial writes none, so it goes by their size.
void check_checkpoints(Diagnosis& d) {
  constexpr double kBytesPerSecond = 5e8;
  const Measurements& m = d.m;
  const Pace& pace = m.ranks[0].pace;
  double share = pace.checkpoint_pause / (pace.checkpoint_pause + pace.seconds);
  std::string evidence = fmt::format("training stands still for checkpoints {} of the time", percent(share));
  if (m.checkpoint_every > 0 && m.checkpoint_every < m.iterations) {
    const double interval = pace.iteration * static_cast<double>(m.checkpoint_every);
    share = 1 - interval / (m.state_bytes / kBytesPerSecond);  // it is written while training goes on
    evidence = fmt::format(
        "a checkpoint of {} is due every {}, and a disk that writes {} a second would stall training {} of the time",
        size_text(m.state_bytes), milliseconds(interval), size_text(kBytesPerSecond), percent(share));
  }
  if (share < kNotableShare) return;
  d.add({.check = "allocation", .evidence = evidence, .fix = set("checkpoint.every=10min"), .gain = gain_from(share)});
}

}  // namespace

void check_etl(Diagnosis& d) {
  const Measurements& m = d.m;
  if (!is_timed(m)) return;
  const Rank& worst = *std::ranges::max_element(m.ranks, {}, share_lost_to_loader);
  if (share_lost_to_loader(worst) < kNotableShare) {
    d.add_worst(slow_caching);
    return;
  }
  // Of loaders that are all too slow, the slowest has all the waiting, and the others keep up while they wait for it.
  for (int rank = 0; rank < d.ranks(); ++rank) {
    if (m.ranks[rank].pace.load() >= worst.pace.load() / 2) d.starved.push_back(rank);
  }
  d.loading_share = share_lost_to_loader(worst);
  d.add_worst(slow_loading);
}

void check_allocation(Diagnosis& d) {
  if (!is_timed(d.m)) return;
  check_checkpoints(d);
  if (!d.has("memory")) d.add_worst(page_faults);
  if (d.is_crowded() || !d.starved.empty() || d.has("straggler") || d.has("allocation")) return;
  d.add_worst(stalls);
}

}  // namespace tutti::doctor
