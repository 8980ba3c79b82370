#include "trainer/diagnostics/report/run_history.h"

#include <unistd.h>

#include <charconv>
#include <nlohmann/json.hpp>

#include "io/files/lookup.h"
#include "io/files/unicode.h"
#include "io/formats/metrics/metrics_reader.h"
#include "io/samples/batch_order.h"
#include "runtime/base/error.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kBytesReadWhole = 1 << 30;
constexpr std::int64_t kBytesOfOtherRanks = 128 << 20;
constexpr std::int64_t kLeastBytesOfARank = 256 << 10;
constexpr std::int64_t kStretches = 16;
constexpr std::int64_t kColdIterations = 3;  // of each job
constexpr std::int64_t kEdgeBytes = 4 << 10;
constexpr std::size_t kMostTimedPoints = 128;  // times are noisy, and read better as longer means
constexpr std::size_t kMostResumes = 200;
// Of losses, of other scores, and of the scores' parts.
constexpr std::array<std::size_t, 3> kMostNamedCurves{64, 300, 500};

using RankValues = std::array<double, kRankFields.size()>;

std::map<std::int64_t, fs::path> metrics_files(const fs::path& output) {
  constexpr std::string_view kPrefix = "rank-";
  std::map<std::int64_t, fs::path> files;
  std::error_code absent;
  for (const fs::path& path : io::entries_of(output / "metrics")) {
    const std::string name = path.filename();
    if (!name.starts_with(kPrefix) || !fs::is_regular_file(path, absent) || access(path.c_str(), R_OK) != 0) continue;
    std::uint32_t rank = 0;
    const auto [rest, error] = std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), rank);
    if (error == std::errc() && rest == std::string_view(".jsonl")) files[rank] = path;
  }
  if (!files.empty()) return files;
  const std::string name = io::printable(output.string());
  if (!fs::is_directory(output, absent)) reject("'{}' is not a folder. Name a run's output folder", name);
  reject("'{}' holds no run: it has no metrics/rank-0.jsonl that can be read. Name a run's output folder", name);
}

// Of the iterations since the event before, in a file that does not have them all.
constexpr std::array<std::string_view, kRankFields.size()> kMeanFields{
    "mean_iteration_ms", "mean_etl_ms",  "mean_compute_ms", "mean_sync_ms",
    "mean_wait_ms",      "mean_samples", "mean_sent_bytes"};

bool has_means(const MetricsEvent& event) { return !event.text(kMeanFields[0]).empty(); }

// That the event stands for. Where it does not say, all events stand for equally many.
double iterations_in(const MetricsEvent& event) {
  return static_cast<double>(std::max<std::int64_t>(event.count("iterations"), 1));
}

// `job` is the iteration after which the event's job began.
void note_slowest(RankHistory& rank, const MetricsEvent& event, std::int64_t job) {
  const std::int64_t slowest = event.count("slowest_iteration");
  const std::int64_t iteration = slowest > 0 ? slowest : event.count("iteration");
  const double work = slowest > 0 ? event.number("slowest_etl_ms") + event.number("slowest_compute_ms")
                                  : event.number("etl_ms") + event.number("compute_ms");
  if (iteration <= job + kColdIterations || !std::isfinite(work) || work <= rank.slowest_ms) return;
  rank.slowest_ms = work;
  rank.slowest_iteration = iteration;
}

RankValues add_iteration(RankHistory& rank, const MetricsEvent& event, std::int64_t job) {
  note_slowest(rank, event, job);
  const auto& fields = has_means(event) ? kMeanFields : kRankFields;
  const double iterations = iterations_in(event);
  RankValues values{};
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = event.number(fields[i]);
    if (!std::isfinite(values[i]) || values[i] < 0) continue;
    rank.sums[i] += iterations * values[i];
    rank.counts[i] += iterations;
  }
  return values;
}

constexpr std::array<std::string_view, 6> kNoScores{"event", "iteration", "epoch", "samples", "losses", "metrics"};

std::string unescaped(std::string_view name) {
  if (name.find('\\') == std::string_view::npos) return std::string(name);
  const auto text = nlohmann::json::parse(fmt::format("\"{}\"", name), nullptr, false);
  return text.is_string() ? text.get<std::string>() : std::string(name);
}

// Takes one rank's events in order.
class CurveReader {
 public:
  CurveReader(RunHistory& history, std::string wanted)
      : history_(history), wanted_(std::move(wanted)), rank_(history.ranks.emplace_back()) {
    for (const char* key : {"score", "averaged_score", "lr", "gradient_norm", "update_norm", "drift"})
      plain_.emplace_back(key, &history.curves[key]);
    for (const char* key : {"samples_per_second", "iteration_ms", "etl_ms", "compute_ms", "wait_ms", "transfer_ms"})
      timed_.push_back(&(history.curves[key] = Series(kMostTimedPoints)));
    rank_.rank = history.curve_rank;
  }

  void take(const MetricsEvent& event) {
    const std::string_view kind = event.text("event");
    const std::int64_t iteration = event.count("iteration");
    if (kind == "start") return take_start(event);
    if (iteration == 0) return;
    if (kind == "iteration") take_iteration(event, iteration);
    if (kind == "validation") take_validation(event, iteration);
    if (kind == "end") {
      history_.ending = event.text("status");
      rank_.peak_memory_bytes = event.count("peak_memory_bytes");
    }
    history_.iteration = std::max(history_.iteration, iteration);
  }

  // The resumed_from of the latest job that trained.
  [[nodiscard]] std::int64_t job() const { return job_; }

 private:
  void take_start(const MetricsEvent& event) {
    history_.start = event.line();
    history_.ending.clear();
    ++history_.jobs;
    next_job_ = event.count("resumed_from");
    next_ranks_ = event.count("ranks");
    order_ = {.samples = event.count("train_samples"), .batch_size = event.count("batch_size")};
    if (next_job_ > 0 && history_.resumed_from.size() < kMostResumes) history_.resumed_from.push_back(next_job_);
    is_new_job_ = true;
  }

  // Not before its first iteration, so that a job which is just starting leaves the figures of the last one.
  void begin_job() {
    is_new_job_ = false;
    if (next_ranks_ != history_.rank_count) {
      rank_ = {};
      rank_.rank = history_.curve_rank;
      history_.rank_count = next_ranks_;
      history_.ranks_since = next_job_;
    }
    job_ = last_event_ = next_job_;
    rank_.start = history_.start;
  }

  // Of the iterations after `from`, up to `to`. An epoch's last batch may be smaller.
  [[nodiscard]] double mean_batch(std::int64_t from, std::int64_t to) const {
    if (order_.samples == 0 || order_.batch_size == 0) return std::nan("");  // the start event is lost
    from = std::min(from, to - 1);
    return static_cast<double>(order_.batch(to - 1).end - order_.batch(from).begin) / static_cast<double>(to - from);
  }

  void take_iteration(const MetricsEvent& event, std::int64_t iteration) {
    if (is_new_job_) begin_job();
    history_.epoch = std::max(history_.epoch, event.count("epoch"));
    const auto [whole, etl, compute, sync, wait, samples, sent] = add_iteration(rank_, event, job_);
    const double batch = mean_batch(has_means(event) ? last_event_ : iteration - 1, iteration);
    last_event_ = iteration;
    const std::array times{whole, etl, compute, wait, sync - wait};
    const double iterations = iterations_in(event);
    timed_[0]->add(iteration, 1000 * batch / whole, iterations * whole);
    timed_[0]->reach(1000 * batch / event.number("max_iteration_ms"));
    for (std::size_t i = 0; i < times.size(); ++i) timed_[i + 1]->add(iteration, times[i], iterations);

    bool is_finite = event.text("skipped") != "true";
    for (const auto& [key, curve] : plain_) {
      const double value = event.number(key);
      curve->add(iteration, value);
      // A rank's own score is also null if its local batch is empty.
      if (!std::isfinite(value) && !event.text(key).empty() && (key != "score" || event.text(key) != "null"))
        is_finite = false;
    }
    if (!is_finite && history_.non_finite++ == 0) history_.first_non_finite = iteration;
    if (!is_finite) history_.last_non_finite = iteration;
    take_map("loss/", event.text("losses"), iteration);
  }

  void take_validation(const MetricsEvent& event, std::int64_t iteration) {
    for (const auto& [key, value] : event.fields()) {
      if (std::ranges::count(kNoScores, key) == 0) take_score("validation_" + unescaped(key), value, iteration);
    }
    take_map("validation_loss/", event.text("losses"), iteration);
    take_map("validation_", event.text("metrics"), iteration);
    history_.last_validation_is_finite = std::isfinite(event.number("loss"));
    history_.epoch = std::max(history_.epoch, event.count("epoch"));
  }

  void take_map(const std::string& prefix, std::string_view text, std::int64_t iteration) {
    if (!map_.parse(text)) return;
    for (const auto& [name, value] : map_.fields()) take_score(prefix + unescaped(name), value, iteration);
  }

  void take_score(const std::string& curve, std::string_view text, std::int64_t iteration) {
    double value = NAN;
    std::from_chars(text.data(), text.data() + text.size(), value);
    if (!history_.curves.contains(curve) && curve != wanted_) {
      const std::size_t kind =
          curve.find("loss/") != std::string::npos ? 0 : (curve.find('/') == std::string::npos ? 1 : 2);
      if (++named_curves_.at(kind) > kMostNamedCurves.at(kind)) return;
    }
    history_.curves[curve].add(iteration, value);
  }

  RunHistory& history_;
  std::string wanted_;
  RankHistory& rank_;
  std::vector<std::pair<std::string_view, Series*>> plain_;
  std::vector<Series*> timed_;
  MetricsEvent map_;
  std::array<std::size_t, kMostNamedCurves.size()> named_curves_{};
  io::BatchOrder order_{.samples = 0};
  std::int64_t job_ = 0;
  std::int64_t last_event_ = 0;
  std::int64_t next_job_ = 0;
  std::int64_t next_ranks_ = 0;
  bool is_new_job_ = false;
};

// A place a little before the events that follow `iteration`.
std::int64_t find_iteration(MetricsReader& reader, std::int64_t iteration) {
  Range bytes{0, reader.size()};
  while (iteration > 0 && bytes.size() > kEdgeBytes) {
    const std::int64_t middle = bytes.begin + bytes.size() / 2;
    reader.select(middle, bytes.end);
    const MetricsEvent* event = reader.next();
    while (event != nullptr && event->text("event") != "iteration") event = reader.next();
    (event != nullptr && event->count("iteration") <= iteration ? bytes.begin : bytes.end) = middle;
  }
  return bytes.begin;
}

RankHistory read_rank(RunHistory& history, const fs::path& path, std::int64_t job, std::int64_t files) {
  const std::int64_t budget = std::max(kLeastBytesOfARank, kBytesOfOtherRanks / files);
  MetricsReader reader(path);
  RankHistory rank;
  std::int64_t events_job = history.ranks_since;
  const auto read = [&](std::int64_t begin, std::int64_t bytes, bool counts) {
    reader.select(begin, begin + bytes);
    while (const MetricsEvent* event = reader.next()) {
      const std::string_view kind = event->text("event");
      const std::int64_t iteration = event->count("iteration");
      if (kind == "iteration" && counts && iteration > history.ranks_since) add_iteration(rank, *event, events_job);
      if (kind == "start" && counts) events_job = event->count("resumed_from");
      if (kind == "start" && event->count("resumed_from") == job) rank.start = event->line();
      if (kind != "end" || iteration < history.iteration || iteration <= job) continue;
      rank.peak_memory_bytes = event->count("peak_memory_bytes");
      if (history.ending.empty() && rank.counts[0] > 0) history.ending = event->text("status");
    }
  };
  const std::int64_t begin = find_iteration(reader, history.ranks_since);
  const std::int64_t bytes = reader.size() - begin;
  if (bytes <= std::max(budget, kBytesReadWhole / files)) {
    read(begin, bytes, true);
    history.damaged_lines += reader.damaged_lines();
    return rank;
  }
  history.ranks_are_sampled = true;
  read(find_iteration(reader, job), 2 * kEdgeBytes, false);
  // In the middle of their parts, or the slow first iterations would count too much.
  for (std::int64_t part = 0; part < kStretches; ++part)
    read(begin + (bytes * part + (bytes - budget) / 2) / kStretches, budget / kStretches, true);
  read(reader.size() - kEdgeBytes, kEdgeBytes, false);
  return rank;
}

}  // namespace

std::span<const Series::Point> RunHistory::points(const std::string& curve) const {
  const auto found = curves.find(curve);
  return found == curves.end() ? std::span<const Series::Point>() : found->second.points();
}

std::string RunHistory::training_loss() const {
  constexpr std::size_t kFewestPoints = 10;
  return points("averaged_score").size() >= std::min(kFewestPoints, points("score").size()) ? "averaged_score"
                                                                                            : "score";
}

RunHistory read_history(const fs::path& output, const std::string& wanted_curve) {
  std::map<std::int64_t, fs::path> files = metrics_files(output);
  RunHistory history;
  std::int64_t job = 0;
  for (const auto& [rank, path] : files) {
    RunHistory candidate;
    candidate.curve_rank = rank;
    CurveReader curves(candidate, wanted_curve);
    MetricsReader reader(path);
    while (const MetricsEvent* event = reader.next()) curves.take(*event);
    candidate.damaged_lines = history.damaged_lines + reader.damaged_lines();
    if (rank == files.begin()->first || candidate.iteration > 0) history = candidate;
    job = curves.job();
    if (history.iteration > 0) break;
  }
  if (history.rank_count == 0) history.rank_count = files.rbegin()->first + 1;

  // Higher ranks are left from a job with more of them.
  std::erase_if(files,
                [&](const auto& file) { return file.first <= history.curve_rank || file.first >= history.rank_count; });
  for (const auto& [rank, path] : files) {
    history.ranks.push_back(read_rank(history, path, job, std::ssize(files)));
    history.ranks.back().rank = rank;
  }
  std::erase_if(history.ranks, [](const RankHistory& rank) { return rank.counts[0] == 0; });
  return history;
}

}  // namespace tutti
