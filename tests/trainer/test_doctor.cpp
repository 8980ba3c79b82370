#include <doctest/doctest.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "runtime/base/text.h"
#include "runtime/cpu/host_watch.h"
#include "trainer/diagnostics/doctor/pace_meter.h"
#include "trainer/diagnostics/doctor/rules.h"

namespace tutti::doctor {
namespace {

namespace fs = std::filesystem;

// Those of tests/bench/doctor.py --save.
fs::path recordings() {
  const char* other = std::getenv("TUTTI_TEST_RECORDINGS");
  return other != nullptr ? other : TUTTI_RECORDINGS;
}

std::string text_of(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

Measurements recorded(const std::string& name) { return measurements_from(text_of(recordings() / (name + ".json"))); }

// As "contention:1 straggler:1", by the alphabet.
std::string found(const Measurements& m) {
  std::vector<std::string> names;
  for (const Finding& finding : diagnose(m)) {
    names.push_back(finding.rank ? fmt::format("{}:{}", finding.check, *finding.rank) : finding.check);
  }
  std::ranges::sort(names);
  return join(names, " ");
}

// Two ranks on a core each, whose times are round numbers.
Measurements even_pair() {
  Measurements m = recorded("mlp-2x1");
  m.batch_speeds.clear();
  for (RankMeasurements& rank : m.ranks) {
    rank.pace = {.seconds = 4, .samples = 64, .iteration = 0.01};
    rank.use = {.process = 1, .busy = 1};
    rank.neighbours.clear();
  }
  return m;
}

void slow_down(Measurements& m, int slow, double factor) {
  for (RankMeasurements& rank : m.ranks) {
    rank.pace.sync = rank.pace.typical_sync = &rank == &m.ranks[slow] ? 0 : rank.pace.iteration * (factor - 1);
    rank.pace.iteration *= factor;
  }
}

TEST_CASE("fp32 is a finding where the CPU's bf16 units would take most of the work, unless a trial gains nothing") {
  Measurements m = even_pair();
  m.ranks[0].bf16_share = 0.9;
  CHECK(found(m) == "");
  m.ranks[1].bf16_share = 0.9;
  CHECK(found(m) == "precision");
  m.experiments = {{"--set precision=bf16", 100, 180}};
  CHECK(diagnose(m).at(0).gain == doctest::Approx(0.8));
  m.experiments = {{"--set precision=bf16", 100, 102}};
  CHECK(found(m) == "");
}

// No GPU has been recorded, so these are made up from an A100's data sheet.
Measurements two_gpus() {
  Measurements m = even_pair();
  m.precision = "bf16";
  m.shares_memory = false;
  for (RankMeasurements& rank : m.ranks) {
    rank.gpu = {"A100", std::to_string(rank.pid), 8, 2, false, false, "9.19.0", 40e9, 39.2e9};
    rank.blis_kernel = rank.vector_level = rank.best_vector_level = "";
    rank.allotted_cores = 64;
    rank.budget_bytes = 38e9;
  }
  return m;
}

TEST_CASE("doctor: each recorded job has just the findings of its fault") {
  int jobs = 0;
  for (const fs::path& path : fs::directory_iterator(recordings())) {
    const std::string text = text_of(path);
    const std::size_t begin = text.find('[') + 1;
    std::string expected = text.substr(begin, text.find(']') - begin);
    std::erase(expected, '"');
    std::ranges::replace(expected, ',', ' ');
    const Measurements m = measurements_from(text);
    INFO(path.string(), "\n", to_json_text(diagnose(m)));
    CHECK(found(m) == expected);
    ++jobs;
  }
  CHECK(jobs >= 12);
}

TEST_CASE("doctor: the largest loss comes first, and a measured gain replaces the estimate") {
  Measurements m = even_pair();
  m.precision = "fp64";
  slow_down(m, 1, 4);
  CHECK(diagnose(m).at(0).check == "straggler");
  CHECK(diagnose(m).at(0).gain.value_or(0) == doctest::Approx(3));
  m.experiments = {{"--set precision=fp32", 100, 700}};
  CHECK(diagnose(m).at(0).check == "precision");
  CHECK(diagnose(m).at(0).gain.value_or(0) == doctest::Approx(6));
}

TEST_CASE("doctor: a rank that is only somewhat slower needs a cause") {
  Measurements m = even_pair();
  slow_down(m, 0, 1.4);
  CHECK(found(m) == "");
  m.ranks[1].use.absent = 0.28;  // it sleeps while it waits
  CHECK(found(m) == "");
  m.ranks[0].use.stops = 10;
  CHECK(found(m) == "straggler:0");
  for (RankMeasurements& rank : m.ranks) rank.pace.seconds = 1;
  CHECK(found(m) == "");
}

TEST_CASE("doctor: the job's own threads are no neighbour, nor are others on CPUs that it does not need") {
  Measurements m = even_pair();
  for (RankMeasurements& rank : m.ranks) {
    rank.use = {.process = 1, .helpers = 0.4, .queued = 0.4, .busy = 1};
    rank.pace.decode = 0.004;
  }
  CHECK(found(m) == "etl");
  m = even_pair();
  m.ranks[0].use.busy = 2;
  CHECK(found(m) == "");
  m.ranks[0].use.stolen = 0.4;
  CHECK(found(m) == "contention:0");
}

TEST_CASE("doctor: slow loading is one finding for all ranks, or one rank's") {
  Measurements m = even_pair();
  slow_down(m, 1, 3);
  m.ranks[1].pace.etl = 0.02;
  m.ranks[1].pace.read = 0.1;
  CHECK(found(m) == "etl:1 straggler:1");
  CHECK(diagnose(m).at(0).evidence.find("on reading") != std::string::npos);
  CHECK(diagnose(m).at(1).evidence.find("in ETL") != std::string::npos);
  m.ranks[0].pace.read = 0.08;
  CHECK(found(m) == "etl");

  m = even_pair();
  m.iterations = 1000;
  m.data.file = "it's.h5";
  for (RankMeasurements& rank : m.ranks) rank.caching_seconds = 30;
  CHECK(diagnose(m).at(0).fix.starts_with(R"(cp 'it'\''s.h5' )"));
}

TEST_CASE("doctor: memory, page faults, checkpoints, quotas and builds") {
  const auto with = [](void (*change)(RankMeasurements&)) {
    Measurements m = even_pair();
    change(m.ranks[0]);
    return found(m);
  };
  CHECK(with([](RankMeasurements& rank) { rank.planned_bytes = 0.9 * rank.budget_bytes; }) == "memory:0");
  CHECK(with([](RankMeasurements& rank) { rank.swapped_bytes = 1e9; }) == "");
  CHECK(with([](RankMeasurements& rank) { rank.swapped_bytes = rank.pace.major_faults_per_second = 1e4; }) ==
        "memory:0");
  CHECK(with([](RankMeasurements& rank) { rank.pace.faults_per_second = 1e5; }) == "allocation:0");
  CHECK(with([](RankMeasurements& rank) { rank.pace.checkpoint_pause = 2; }) == "allocation");
  CHECK(with([](RankMeasurements& rank) { rank.quota = 1; }) == "threads:0");
  CHECK(with([](RankMeasurements& rank) { rank.slow_build = "without optimisation"; }) == "backend:0");
  CHECK(with([](RankMeasurements& rank) { rank.blis_kernel = "generic"; }) == "backend:0");
  CHECK(with([](RankMeasurements& rank) { rank.unused_gpu = "no NVIDIA driver was found"; }) == "backend:0");
  CHECK(with([](RankMeasurements& rank) { rank.unused_gpu = "libcudnn.so.9: cannot open"; }) == "cudnn:0");
}

TEST_CASE("doctor: GPU rules") {
  Measurements m = two_gpus();
  const auto on_all = [&](void (*change)(Gpu&)) {
    for (RankMeasurements& rank : m.ranks) change(rank.gpu);
    return found(m);
  };
  CHECK(found(m) == "");
  SUBCASE("fp32, if there are tensor cores and they help") {
    m.precision = "fp32";
    CHECK(found(m) == "precision");
    m.ranks[0].gpu.tf32_gain = 2.5;
    CHECK(diagnose(m).at(0).evidence.find("gpu.tf32=true is 2.5 times as fast") != std::string::npos);
    m.experiments = {{"--set precision=bf16", 100, 102}};
    CHECK(found(m) == "");
    m.experiments.clear();
    CHECK(on_all([](Gpu& gpu) { gpu.capability = 7; }) == "");
  }
  SUBCASE("an older cuDNN") {
    CHECK(on_all([](Gpu& gpu) { gpu.cudnn = "9.1.0 (built for 9.19.0)"; }) == "cudnn");
  }
  SUBCASE("idle GPUs") {
    CHECK(on_all([](Gpu& gpu) { gpu.visible = 8; }) == "backend");
  }
  SUBCASE("copies through the host, which sharing explains") {
    CHECK(on_all([](Gpu& gpu) { gpu.staged = true; }) == "fallback");
    CHECK(on_all([](Gpu& gpu) { gpu.uuid = "one"; }) == "sharing");
  }
  SUBCASE("another process") {
    m.ranks[1].gpu.free_bytes = 20e9;
    CHECK(found(m) == "contention:1");
  }
  SUBCASE("a plan near the limit") {
    m.ranks[0].planned_bytes = m.ranks[0].activation_bytes = 36e9;
    CHECK(diagnose(m).at(0).fix == "--set data.batch_size=94");
  }
  SUBCASE("a local batch too small") {
    m.batch_speeds = {{128, 1000}, {512, 1900}, {2048, 2000}};
    CHECK(diagnose(m).at(0).fix == "--set data.batch_size=512");
  }
  SUBCASE("a slow kernel, if it takes time") {
    m.ops = {{"convolution", "3", 0.02, false, "a plain kernel"}};
    CHECK(found(m) == "");
    m.ops[0].share = 0.5;
    CHECK(found(m) == "fallback");
  }
  SUBCASE("a slow card") {
    slow_down(m, 1, 1.3);
    CHECK(found(m) == "straggler:1");
  }
  SUBCASE("a slow network") {
    for (RankMeasurements& rank : m.ranks) rank.pace.sync = rank.pace.typical_sync = 0.005;
    CHECK(diagnose(m).at(0).fix == "--set sync.every=16");
    CHECK(diagnose(m).at(0).gain.value_or(0) == doctest::Approx(2 / (1 + 1.0 / 16) - 1));
  }
}

TEST_CASE("doctor: a pace keeps its means in bounded room, and tells a beat from chance") {
  const auto pace_of = [](int iterations, bool (*stalls)(int)) {
    PaceMeter meter;
    for (int i = 0; i < iterations; ++i) {
      IterationReport report;
      report.timing = {.etl = 0.001, .sync = 0.002, .iteration = i == 0 ? 9 : (stalls(i) ? 0.11 : 0.01)};
      report.averaged_score = 1;
      meter.on_iteration(report);
    }
    return meter.pace();
  };
  const Pace even = pace_of(100'000, [](int) { return false; });
  CHECK(even.iteration == doctest::Approx(0.01));
  CHECK(even.typical_sync == doctest::Approx(0.002));
  CHECK(even.stalls == 0);
  CHECK(pace_of(400, [](int i) { return i % 20 == 0; }).stall_period == doctest::Approx(0.3));
  const Pace random = pace_of(400, [](int i) { return i == 50 || i == 53 || i == 120 || i == 150 || i == 390; });
  CHECK(random.stalls == 5);
  CHECK(random.stall_period == 0);
}

TEST_CASE("doctor: lists of CPUs, and text that is not for a terminal or not UTF-8") {
  CHECK(parse_cpus("0-2,8,10-11\n") == std::vector{0, 1, 2, 8, 10, 11});
  const Finding finding{.check = "etl", .evidence = "a\x1b[2J\xff", .fix = "b"};
  CHECK(describe(finding).find('\x1b') == std::string::npos);
  CHECK(to_json_text({finding}).find("a\\u001b[2J\xef\xbf\xbd") != std::string::npos);
}

}  // namespace
}  // namespace tutti::doctor
