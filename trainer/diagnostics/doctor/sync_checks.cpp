#include <bit>
#include <cmath>

#include "trainer/diagnostics/doctor/checks.h"

namespace tutti::doctor {
namespace {

// The one in the middle by its own time; of two, the faster.
const Rank& usual_rank(const Measurements& m) {
  std::vector<std::reference_wrapper<const Rank>> order(m.ranks.begin(), m.ranks.end());
  std::ranges::stable_sort(order, {}, [](const Rank& rank) { return rank.pace.own(); });
  return order[(order.size() - 1) / 2];
}

struct Cause {
  std::string text;
  std::string fix;
};

std::string look_at(const Rank& rank) {
  return fmt::format("top -H -p {}  # on {}; if it is the node, leave it out with sbatch --exclude", rank.pid,
                     rank.host);
}

std::string fix_of(const Diagnosis& d, const Rank& rank) {
  for (const Finding& finding : d.findings) {
    if (finding.rank == d.number_of(rank)) return finding.fix;
  }
  return look_at(rank);
}

// What is known to hold this rank back, and not the usual one.
std::optional<Cause> cause_of_delay(const Diagnosis& d, const Rank& rank, const Rank& usual) {
  const auto cause = [&](const std::string& text) { return Cause{text, fix_of(d, rank)}; };
  if (rank.use.stops > usual.use.stops) {
    return Cause{fmt::format("signals stopped it {}", plural(rank.use.stops, "time")),
                 fmt::format("ps -eo pid,ppid,args  # on {}: end what sends SIGSTOP to pid {}", rank.host, rank.pid)};
  }
  if (d.is_starved(rank) && !d.is_starved(usual)) return cause("its loader is slower");
  if (d.is_crowded(rank) && rank.use.queued - usual.use.queued >= kNotableShare) {
    return cause(fmt::format("it waits for a CPU {} of the time", percent(rank.use.queued)));
  }
  if (rank.vector_level != usual.vector_level || rank.gpu.name != usual.gpu.name) {
    return cause(
        fmt::format("it runs on {}{}, not {}{}", rank.vector_level, rank.gpu.name, usual.vector_level, usual.gpu.name));
  }
  if (rank.threads < usual.threads) {
    return Cause{fmt::format("it has {}, not {}", plural(rank.threads, "thread"), usual.threads),
                 "tutti-mpirun --ranks-per-node auto  # gives all ranks the same number of cores"};
  }
  if (d.starved.empty() && rank.use.absent - usual.use.absent >= kNotableShare / 2) {
    return cause(fmt::format("it is asleep or blocked {} of the time", percent(rank.use.absent)));
  }
  return std::nullopt;
}

std::optional<Finding> slow_rank(const Diagnosis& d, const Rank& rank, const Rank& usual) {
  // Equal cores of a busy or virtual machine differ by half for seconds at a time, so times alone must differ by more.
  constexpr double kRatioWithCause = 1.2;
  constexpr double kRatioAlone = 1.7;
  const double delay = rank.pace.own() - usual.pace.own();
  const double lost = delay / rank.pace.iteration;
  const double ratio = rank.pace.own() / usual.pace.own();
  if (lost < 0.75 * kNotableShare || ratio < kRatioWithCause) return std::nullopt;
  const std::optional<Cause> cause = cause_of_delay(d, rank, usual);
  const bool by_chance = d.is_crowded(usual) || d.is_starved(usual);
  if (!cause && (by_chance || ratio < (d.on_gpu() ? kRatioWithCause : kRatioAlone))) return std::nullopt;

  const bool in_etl = d.is_starved(rank) && rank.pace.etl - usual.pace.etl > delay / 2;
  Finding finding{.check = "straggler",
                  .evidence = fmt::format(
                      "the others wait for rank {} on {}, which is late in {}: it takes {} an iteration before sync, "
                      "and rank {} takes {}{}",
                      d.number_of(rank), rank.host, in_etl ? "ETL" : "compute", milliseconds(rank.pace.own()),
                      d.number_of(usual), milliseconds(usual.pace.own()), cause ? "; " + cause->text : ""),
                  .fix = cause ? cause->fix : fix_of(d, rank),
                  .gain = gain_from(lost)};
  // One fix has one gain, and the cause comes first.
  for (const Finding& earlier : d.findings) {
    if (earlier.fix == finding.fix && earlier.gain) finding.gain = earlier.gain;
  }
  return finding;
}

// A rank that is held up within a collective has the same times as those that wait for it. But they spin.
std::optional<Finding> absent_rank(const Diagnosis& d, const Rank& rank) {
  const Rank& present = *std::ranges::min_element(d.m.ranks, {}, [](const Rank& each) { return each.use.absent; });
  const Rank& slowest = *std::ranges::max_element(d.m.ranks, {}, [](const Rank& each) { return each.pace.own(); });
  const double waiting = (slowest.pace.own() - rank.pace.own()) / rank.pace.iteration;
  const bool is_stopped = rank.use.stops > present.use.stops;
  const double lost = rank.use.absent - present.use.absent - (is_stopped ? 0 : waiting);
  if (lost < (is_stopped ? kNotableShare / 2 : kNotableShare)) return std::nullopt;
  if (!is_stopped && (d.is_crowded() || !d.starved.empty())) return std::nullopt;
  const auto cause = cause_of_delay(d, rank, present);
  return Finding{.check = "straggler",
                 .evidence = fmt::format("the others wait for rank {} on {}, which is late in sync{}",
                                         d.number_of(rank), rank.host, cause ? "; " + cause->text : ""),
                 .fix = cause ? cause->fix : look_at(rank),
                 .gain = gain_from(lost)};
}

// Against one rank with the same local batch, if the transfer grows as a ring's does.
std::string predicted_scaling(int ranks, double own, double transfer) {
  const auto ring = [](double count) { return (count - 1) / count; };
  const auto speed = [&](int count) { return count * own / (own + transfer * ring(count) / ring(ranks)); };
  return fmt::format("{:.1f} and {:.1f}", speed(ranks), speed(4 * ranks));
}

}  // namespace

double transfer_seconds(const Measurements& m) {
  double least = m.ranks[0].pace.sync;
  for (const Rank& rank : m.ranks) least = std::min({least, rank.pace.sync, rank.pace.typical_sync});
  return least;
}

void check_straggler(Diagnosis& d) {
  if (!is_timed(d.m) || d.ranks() == 1) return;
  const Rank& usual = usual_rank(d.m);
  d.add_worst([&](const Diagnosis& so_far, const Rank& rank) { return slow_rank(so_far, rank, usual); });
  if (!d.has("straggler")) d.add_worst(absent_rank);
}

void check_communication(Diagnosis& d) {
  const Measurements& m = d.m;
  if (!is_timed(m) || d.ranks() == 1) return;
  const Pace& pace = m.ranks[0].pace;
  const double transfer = transfer_seconds(m);
  const double share = transfer / pace.iteration;
  const double each_time = transfer * static_cast<double>(m.sync_every);
  // In shared memory, sync is only meeting. And ranks that wait for a CPU meet late.
  constexpr double kTimeSlices = 0.025;
  if (share < (m.shares_memory ? 0.6 : 1.5 * kNotableShare) || d.has("architecture") || m.ranks[0].gpu.staged) return;
  if ((d.is_crowded() || d.has("straggler")) && (m.shares_memory || each_time < kTimeSlices)) return;

  constexpr double kTolerableShare = 0.1;
  constexpr std::uint64_t kLongestPeriod = 64;
  const double own = pace.iteration - transfer;
  const auto wanted = std::bit_ceil(static_cast<std::uint64_t>(std::ceil(each_time / own / kTolerableShare)));
  const std::int64_t every = std::max(2 * m.sync_every, static_cast<std::int64_t>(std::min(wanted, kLongestPeriod)));
  const double left = each_time / static_cast<double>(every);

  std::string evidence = fmt::format("{} of the time goes to averaging, even with no rank late: {} each time",
                                     percent(share), milliseconds(each_time));
  if (pace.sent_bytes > 0) evidence += fmt::format(", at {} a second", size_text(pace.sent_bytes / transfer));
  evidence +=
      fmt::format(". {} and {} ranks would train {} times as fast as one; with the fix, {}", d.ranks(), 4 * d.ranks(),
                  predicted_scaling(d.ranks(), own, transfer), predicted_scaling(d.ranks(), own, left));
  if (m.averages_gradients)
    evidence += fmt::format(". Each optimizer step then takes {} samples",
                            count_text(static_cast<double>(every * m.batch_size)));
  if (m.averages_gradients && !m.compresses) {
    evidence += fmt::format("; to keep the steps as they are, sync.compression=bf16 gains up to {}, and powersgd more",
                            percent(gain_from(share / 2)));
  }
  if (!m.may_share_memory && std::ranges::count(m.ranks, m.ranks[0].host, &Rank::host) == d.ranks()) {
    evidence += ". All ranks are on one host, so sync.shared_memory=true would spare them the link";
  }
  d.add({.check = "communication",
         .evidence = evidence,
         .fix = set(fmt::format("sync.every={}", every)),
         .gain = pace.iteration / (own + left) - 1});
}

}  // namespace tutti::doctor
