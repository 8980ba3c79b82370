#include <doctest/doctest.h>

#include <cmath>
#include <ostream>

#include "io/formats/metrics/metrics_reader.h"
#include "tests/io/scratch_folder.h"
#include "trainer/run/listeners/metrics_listener.h"

namespace tutti::test {
namespace {

TEST_SUITE_BEGIN("logs");

std::int64_t events_until(const Cadence& cadence, std::int64_t last) {
  std::int64_t events = 0;
  for (std::int64_t step = 0; step < last; step += cadence.period_at(step + 1)) ++events;
  return events;
}

TEST_CASE("a job's events are bounded, whatever its ranks and its length") {
  for (const int ranks : {1, 2, 5, 64, 1000, 1024, 16384}) {
    const auto until = [&](int rank) { return events_until(Cadence::of_metrics({}, rank, ranks), 1'000'000'000); };
    CHECK(until(0) + (ranks - 1) * until(1) < 1'300'000);
  }
  CHECK(events_until(Cadence::of_metrics({}, 3, 4), 65'536) == 65'536);
  CHECK(events_until(Cadence::of_metrics({}, 0, 1024), 65'536) == 65'536);
  CHECK(events_until(Cadence::of_metrics(1, 7, 1024), 100'000) == 100'000);
}

TEST_CASE("thinned events cover each iteration once, and keep a spike and the averaged score") {
  constexpr std::int64_t kIterations = 100'001;
  constexpr std::int64_t kSpike = 77'777;
  const ScratchFolder folder;
  StartReport start;
  start.place = {.rank = 700, .ranks = 1024};
  MetricsListener listener(folder.file("rank.jsonl"), Cadence::of_metrics({}, 700, 1024), start);
  const std::array<NamedLoss, 1> losses{{{"depth", 2.0}}};
  for (std::int64_t iteration = 1; iteration <= kIterations; ++iteration) {
    IterationReport report;
    report.iteration = iteration;
    const double etl = iteration == kSpike ? 5 : 0.001;
    report.timing = {.etl = etl, .compute = 0.002, .iteration = etl + 0.002};
    report.skipped = iteration % 10 == 0;
    if (iteration % 7 == 0) {
      report.averaged_score = 1;
      report.losses = losses;
    }
    listener.on_iteration(report);
  }
  listener.on_end({});

  MetricsReader reader(folder.file("rank.jsonl"));
  CHECK(reader.size() < 300'000);
  std::int64_t covered = 0;
  double etl_ms = 0;
  int spikes = 0;
  while (const MetricsEvent* event = reader.next()) {
    if (event->text("event") != "iteration") continue;
    const std::int64_t iterations = std::max<std::int64_t>(event->count("iterations"), 1);
    covered += iterations;
    REQUIRE(event->count("iteration") == covered);
    etl_ms += static_cast<double>(iterations) * event->number(iterations > 1 ? "mean_etl_ms" : "etl_ms");
    CHECK(event->text("losses") == (covered / 7 > (covered - iterations) / 7 ? R"({"depth":2})" : ""));
    if (event->count("slowest_iteration") != kSpike) continue;
    ++spikes;
    CHECK(event->number("slowest_etl_ms") == 5000);
    CHECK(event->number("max_iteration_ms") == 5002);
  }
  CHECK(covered == kIterations);
  CHECK(spikes == 1);
  CHECK(std::abs(etl_ms - (kIterations - 1 + 5000)) < 1);
}

TEST_CASE("a rank that steps alone writes each step that it skips") {
  constexpr std::int64_t kSkipped = 1001;
  const ScratchFolder folder;
  StartReport start;
  start.place = {.rank = 700, .ranks = 1024};
  MetricsListener listener(folder.file("rank.jsonl"), Cadence::of_metrics({}, 700, 1024), start);
  for (std::int64_t iteration = 1; iteration <= 2 * kSkipped; ++iteration) {
    IterationReport report;
    report.iteration = iteration;
    report.steps_alone = true;
    report.skipped = iteration == kSkipped;
    listener.on_iteration(report);
  }
  listener.on_end({});

  MetricsReader reader(folder.file("rank.jsonl"));
  std::vector<std::int64_t> skipped;
  while (const MetricsEvent* event = reader.next()) {
    if (event->text("skipped") == "true") skipped.push_back(event->count("iteration"));
  }
  CHECK(skipped == std::vector{kSkipped});
}

}  // namespace
}  // namespace tutti::test
