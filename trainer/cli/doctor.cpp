#include <cstdlib>

#include "io/files/file.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/comm/same_job.h"
#include "trainer/cli/commands.h"
#include "trainer/diagnostics/doctor/experiments.h"
#include "trainer/diagnostics/doctor/rules.h"

namespace tutti {
namespace {

using doctor::Measurements;

void print_speeds(const Measurements& m) {
  doctor::Pace sum;
  for (const doctor::RankMeasurements& rank : m.ranks) {
    sum.iteration += rank.pace.iteration;
    sum.etl += rank.pace.etl;
    sum.sync += rank.pace.sync;
    sum.samples += rank.pace.samples;
  }
  if (sum.iteration == 0) return;
  const double iteration = sum.iteration / static_cast<double>(m.ranks.size());
  const double to_percent = 100 / sum.iteration;
  fmt::print(
      "trial: ranks: {}; iteration time: {:.2f} ms; samples/sec: {:.1f}; ETL: {:.1f}%; compute: {:.1f}%; sync: "
      "{:.1f}%\n",
      m.ranks.size(), 1000 * iteration, sum.samples / iteration, sum.etl * to_percent,
      (sum.own() - sum.etl) * to_percent, sum.sync * to_percent);
  std::vector<std::string> speeds;
  speeds.reserve(m.batch_speeds.size());
  for (const auto& [batch, speed] : m.batch_speeds) speeds.push_back(fmt::format("{:.1f} at {}", speed, batch));
  if (!speeds.empty()) fmt::print("samples/sec by batch size, on cached data: {}\n", join(speeds, "; "));
}

void print_findings(const Measurements& m, const doctor::Findings& findings) {
  print_speeds(m);
  if (!doctor::is_timed(m))
    fmt::print("note: the trial was too short for the checks that go by time. Raise --seconds\n");
  if (findings.empty()) fmt::print("\nno findings\n");
  int number = 0;
  for (const doctor::Finding& finding : findings) fmt::print("\n{}. {}\n", ++number, describe(finding));
}

// For a bug report, and for the rules' tests.
void save_if_asked(const Measurements& m) {
  const char* path = std::getenv("TUTTI_MEASUREMENTS");
  if (path == nullptr || *path == '\0') return;
  io::OutputFile file(path);
  file.write(doctor::to_json_text(m) + "\n");
  file.flush();
}

}  // namespace

void run_doctor(Communicator& communicator, const RunArguments& arguments, const DoctorOptions& options) {
  RunSpec spec = read_job_spec(communicator, arguments.run_file, arguments.overrides);
  require_same(communicator, fmt::format("{}", options.seconds), "--seconds");

  doctor::Trial trial(std::move(spec), communicator, options.seconds);
  Measurements measurements = trial.examine();
  doctor::experiment(trial, measurements);
  on_first_rank(communicator, [&] {
    const doctor::Findings findings = doctor::diagnose(measurements);
    if (options.as_json) {
      fmt::print("{}\n", doctor::to_json_text(findings));
    } else {
      print_findings(measurements, findings);
    }
    save_if_asked(measurements);
  });
}

}  // namespace tutti
