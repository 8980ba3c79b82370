#include "trainer/diagnostics/profile/job_profiler.h"

#include <algorithm>

#include "io/checkpoint/run_files.h"
#include "io/files/file.h"
#include "io/files/unicode.h"
#include "runtime/base/error.h"
#include "trainer/run/session.h"

namespace tutti {
namespace {

// These find the caches cold, and the libraries still setting themselves up.
constexpr std::int64_t kWarmUpIterations = 3;

std::size_t most_of_all(Communicator& communicator, std::size_t count) {
  return static_cast<std::size_t>(communicator.maximum(static_cast<std::int64_t>(count)));
}

void write_ops(const ProfileSummary& summary, const std::filesystem::path& path) {
  io::create_folder(path.parent_path());
  io::write_whole_file(path, summary.json());
}

}  // namespace

JobProfiler::JobProfiler(Session& run, Communicator& communicator)
    : communicator_(communicator), device_(run.device()), output_(run.spec().output), spec_(run.spec().profile) {
  const RunSpec& spec = run.spec();
  if (!spec_) return;
  on_first_rank(communicator, [&, from = spec_->trace_from] {
    if (from > run.resolved().iterations) {
      reject("{}: profile.trace_from is {}, but the run ends with iteration {}", spec.path, from,
             run.resolved().iterations);
    }
    if (spec_->threads && !device_.traits().is_host) reject("{}: profile.threads needs `device: cpu`", spec.path);
    const std::filesystem::path folder = ops_file(output_).parent_path();
    if (std::filesystem::exists(folder) && !std::filesystem::is_directory(folder)) {
      reject("the profile goes into '{}', which is not a folder. Rename it, or choose another output folder",
             folder.string());
    }
  });
  peak_ = measure_peak(communicator, device_, spec.precision);
  if (spec_->threads) rehearsal_.emplace(*spec_->threads);
}

void JobProfiler::listen(Session& run, Listeners& listeners) {
  if (!spec_) return;
  const TrainingPlan& plan = run.plan();
  together(communicator_, [&] {
    const std::int64_t warm_up = std::min(kWarmUpIterations, (plan.run.iterations - plan.run.start.iteration) / 2);
    auto ops = std::make_unique<OpProfiler>(run, device_, warm_up);
    ops_ = ops.get();
    listeners.push_back(std::move(ops));
  });
  const RankPlace place = communicator_.place();
  const std::int64_t skipped = std::max(plan.run.start.iteration, spec_->trace_from - 1);
  wanted_in_trace_ = std::min(spec_->trace_iterations, plan.run.iterations - skipped);
  trace_size_ = size_trace(wanted_in_trace_, ops_->most_kernels(), most_of_all(communicator_, ops_->most_collectives()),
                           place.rank, place.ranks);
  first_offset_ = measure_clock_offset(communicator_);
  together(communicator_, [&] {
    auto tracer = std::make_unique<Tracer>(*ops_, plan.run.start.iteration, skipped, trace_size_);
    tracer_ = tracer.get();
    listeners.push_back(std::move(tracer));
  });
}

void JobProfiler::report(const Console& console) {
  if (!spec_) return;
  const double slow_op_ms = spec_->slow_op_ms;
  const ClockOffset last_offset = measure_clock_offset(communicator_);
  if (communicator_.minimum(ops_->profile().iterations) == 0) {
    on_first_rank(communicator_, [&] { console.print("note: the job ended too early for a profile"); });
    return;
  }
  const ProfileSummary summary = summarize(communicator_, ops_->profile(), peak_, slow_op_ms);
  on_first_rank(communicator_, [&] {
    for (const std::string& line : summary.table()) console.print(line);
    for (const std::string& line : summary.warnings()) print_problem("warning", line);
    write_ops(summary, ops_file(output_));
    std::filesystem::remove(trace_file(output_));  // an earlier job's
    console.print("all ops: " + io::printable(ops_file(output_).string()));
  });

  const Range traced = tracer_->traced();
  if (communicator_.minimum(traced.size()) == 0) {
    on_first_rank(communicator_, [&] { console.print("note: the job ended before profile.trace_from"); });
    return;
  }
  write_trace(communicator_, {*tracer_, ops_->profile(), first_offset_, last_offset}, trace_file(output_));
  const bool is_cut = trace_size_.iterations < wanted_in_trace_ || trace_size_.detailed < trace_size_.iterations ||
                      tracer_->threads().dropped() > 0;
  const bool is_whole = !communicator_.any(is_cut);
  on_first_rank(communicator_, [&] {
    console.print(fmt::format("trace of iterations {} to {}, for ui.perfetto.dev: {}", traced.begin + 1, traced.end,
                              io::printable(trace_file(output_).string())));
    if (!is_whole) console.print("note: the trace met its size limit; lower profile.trace_iterations for more detail");
  });
}

}  // namespace tutti
