#include <atomic>
#include <cstdio>
#include <mutex>

#include "io/console/console.h"
#include "io/formats/hdf5/error_printer.h"
#include "io/formats/yaml/yaml.h"
#include "io/samples/supplier.h"
#include "runtime/comm/watch.h"
#include "runtime/cpu/borrowed_threads.h"
#include "runtime/mpi/borrowed_world.h"
#include "runtime/mpi/mpi_world.h"
#include "trainer/api/errors.h"
#include "trainer/diagnostics/job_diagnostics.h"
#include "trainer/run/output/stop_requests.h"
#include "trainer/spec/field_specs.h"
#include "trainer/spec/overrides.h"
#include "trainer/spec/run_spec.h"

namespace tutti {
namespace {

// What run.yaml has in place of files.
constexpr const char* kProgramsSource = "<program>";

// The ranks can agree only on exceptions of the standard's kind.
template <class Call>
void call_program(const cpu::BorrowedThreads& threads, const char* callee, Call call) {
  try {
    const cpu::BorrowedThreads::OwnersTurn turn(threads);
    call();
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::bad_input) reject("{} threw: {}", callee, error.what());
    fail("{} threw: {}", callee, error.what());
  } catch (const std::exception& error) {
    fail("{} threw: {}", callee, error.what());
  } catch (...) {
    fail("{} threw something that is no std::exception", callee);
  }
}

class ProgramListeners : public Listener {
 public:
  ProgramListeners(std::span<TrainingListener* const> listeners, const cpu::BorrowedThreads& threads, int rank)
      : listeners_(listeners), threads_(threads), rank_(rank) {}

  void on_iteration(const IterationReport& report) override {
    tell(&TrainingListener::on_iteration, {rank_, report.iteration, report.epoch, report.samples,
                                           mean_loss(report.totals), report.learning_rate, report.timing.iteration});
  }
  void on_validation(const ValidationReport& report) override {
    tell(&TrainingListener::on_validation,
         {rank_, report.iteration, report.epoch, report.samples, report.loss, report.accuracy});
  }
  void on_end(const EndReport& /*report*/) override {}

 private:
  template <class Report>
  void tell(void (TrainingListener::*method)(const Report&), const Report& report) {
    for (TrainingListener* listener : listeners_) {
      call_program(threads_, "a listener", [&] { (listener->*method)(report); });
    }
  }

  std::span<TrainingListener* const> listeners_;
  const cpu::BorrowedThreads& threads_;
  int rank_;
};

// One rank's part in a call of train().
class HostedJob : public JobObserver {
 public:
  HostedJob(std::string run_file, const TrainingOptions& options) : run_file_(std::move(run_file)), options_(options) {}

  void on_start(Session& run, Listeners& listeners) override {
    listeners.push_back(std::make_unique<ProgramListeners>(options_.listeners, threads_, run.plan().layout.place.rank));
  }

  TrainingResult run() {
    Communicator& communicator = world_.communicator();
    const RankPlace place = communicator.place();
    TrainingResult result{.finished = false, .output = {}, .rank = place.rank, .ranks = place.ranks};
    std::vector<std::string> overrides;
    together(communicator, [&] {
      if (std::ranges::count(options_.listeners, nullptr) > 0)
        reject("TrainingOptions::listeners holds a null pointer");
      if (options_.train != nullptr && options_.train == options_.validation)
        reject("TrainingOptions::validation is the training source, whose samples are trained on; give it another");
      if (options_.overwrite && options_.resume) reject("TrainingOptions has both overwrite and resume; set one");
      overrides = with_stand_ins(options_.set);
    });
    const RunSpec spec = read_job_spec(communicator, run_file_, overrides);
    result.output = spec.output;
    DataSources sources;
    together(communicator, [&] {
      sources = {sources_of(options_.train, "the training source", spec.data.fields),
                 sources_of(options_.validation, "the validation source", spec.data.fields)};
    });
    try {
      JobDiagnostics diagnostics(communicator);
      const JobOptions job{earlier_run(options_.overwrite, options_.resume), sources, {this, &diagnostics}};
      result.finished = run_job(communicator, spec, job) == Outcome::done;
    } catch (const JobError&) {
      throw;
    } catch (const std::exception& error) {
      if (place.ranks == 1) throw;
      // The others know nothing of it, and are somewhere in a collective.
      print_problem("error", error.what());
      abort_mpi_world(EXIT_FAILURE);
    }
    return result;
  }

 private:
  io::Sources sources_of(FieldSource* source, const char* name, const std::vector<io::FieldSpec>& fields) {
    if (source == nullptr) return {};
    io::Supplier supplier{.name = name, .rows = 0, .sample_shapes = {}, .read = {}};
    call_program(threads_, name, [&] {
      supplier.rows = source->size();
      for (const io::FieldSpec& field : fields) supplier.sample_shapes[field.name] = source->shape_of(field.name);
    });
    supplier.read = [=, this](std::int64_t epoch, auto rows, const auto& values) {
      const std::scoped_lock lock(reading_);
      call_program(threads_, name, [&] { source->read_fields(epoch, rows, values); });
    };
    return io::supplied_sources(std::move(supplier), fields);
  }

  // Fills in the keys that only files need.
  [[nodiscard]] std::vector<std::string> with_stand_ins(std::vector<std::string> overrides) const {
    if (options_.validation != nullptr) overrides.push_back(fmt::format("data.validation={}", kProgramsSource));
    if (options_.train == nullptr) return overrides;
    overrides.push_back(fmt::format("data.train={}", kProgramsSource));
    Value document = read_yaml_file(run_file_);
    for (const std::string& assignment : overrides) apply_override(document, assignment);
    const Setting data = Setting(document, "").at("data");
    if (!data.find("fields")) std::ignore = std::pair(data.get("input", "{}"), data.get("target", "{}"));
    for (const Setting& field : field_sections(data)) {
      if (!field.find("dataset")) overrides.push_back(fmt::format("{}.dataset={}", field.path(), field.value().key));
    }
    return overrides;
  }

  std::string run_file_;
  const TrainingOptions& options_;
  cpu::BorrowedThreads threads_;
  io::hdf5::KeptErrorPrinter error_printer_;
  BorrowedWorld world_;
  std::mutex reading_;
};

// The stop request, the timeout and MPI belong to the process.
class OnlyTraining {
 public:
  OnlyTraining() {
    if (taken.test_and_set())
      throw Error(Error::Kind::busy, "this process is already training; train one run at a time");
    timeout_ = collective_timeout();
    report_phase(RankPhase::starting);
  }
  ~OnlyTraining() {
    set_program_stop(false);
    set_collective_timeout(timeout_);
    std::fflush(stdout);
    taken.clear();
  }
  OnlyTraining(const OnlyTraining&) = delete;
  OnlyTraining& operator=(const OnlyTraining&) = delete;

 private:
  static inline std::atomic_flag taken;
  double timeout_ = 0;
};

}  // namespace

TrainingResult v1::train(const std::string& run_file, const TrainingOptions& options) {
  const OnlyTraining only;
  return with_public_errors([&] { return HostedJob(run_file, options).run(); });
}

void v1::request_stop() noexcept { set_program_stop(true); }

}  // namespace tutti
