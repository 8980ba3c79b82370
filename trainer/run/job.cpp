#include "trainer/run/job.h"

#include "io/checkpoint/run_files.h"
#include "io/files/lookup.h"
#include "io/files/unicode.h"
#include "io/formats/yaml/yaml.h"
#include "io/loader/fingerprint.h"
#include "runtime/base/text.h"
#include "runtime/comm/collect.h"
#include "runtime/comm/same_job.h"
#include "runtime/comm/watch.h"
#include "trainer/run/conventions.h"
#include "trainer/run/final_weights.h"
#include "trainer/run/held_out.h"
#include "trainer/run/listeners/metrics_listener.h"
#include "trainer/run/listeners/progress_listener.h"
#include "trainer/run/listeners/tensorboard_listener.h"
#include "trainer/run/listeners/timing_listener.h"
#include "trainer/run/output/checkpointer.h"
#include "trainer/run/output/rank_files.h"
#include "trainer/run/output/resolved_document.h"
#include "trainer/run/step_trial.h"
#include "trainer/run/validation.h"

namespace tutti {
namespace {

// Ranks that share a cache must also agree on how the data is stored.
std::string data_layout(const RunData& data) {
  std::string text;
  for (const io::Split& split : data.splits()) {
    for (const io::Field& field : split.fields()) {
      const io::Source& source = field.source();
      text += fmt::format("{} samples of shape {} and {} bytes, read as {}, in {} datasets and chunks of {}\n",
                          source.rows(), to_string(source.sample_shape()), source.row_bytes(),
                          to_string(field.use().dtype), source.parts().size(), source.chunk_rows());
    }
  }
  return text;
}

bool shows_bar(Communicator& communicator, ProgressStyle style) {
  if (style != ProgressStyle::automatic) return style == ProgressStyle::bar;
  return communicator.all(communicator.place().rank != 0 || output_reaches_terminal());
}

void announce(const Console& console, const RunSpec& spec, const OpenedDevice& opened, const Session& session,
              const std::vector<std::string>& job_notes) {
  const RankPlace place = session.plan().layout.place;
  console.print(fmt::format("[rank {}] {}", place.rank, describe(opened.facts)));
  if (place.rank != 0) return;
  for (const auto* notes : {&opened.notes, &session.notes(), &job_notes}) {
    for (const std::string& note : *notes) console.print("note: " + note);
  }
  for (const io::Split& split : session.data().splits()) {
    for (const std::string& note : split.notes()) console.print("note: " + note);
  }
  if (const std::int64_t frozen = session.plan().layout.state.frozen_count()) {
    console.print(fmt::format("note: {} of the parameters are frozen", format_count(frozen)));
  }
  if (const TrainingPlan& plan = session.plan(); plan.bytes[Region::arena] < plan.plain_arena_bytes) {
    console.print(fmt::format("note: activations are recomputed in the backward pass, and take {} a rank instead of {}",
                              format_bytes(plan.bytes[Region::arena]), format_bytes(plan.plain_arena_bytes)));
  }
  const io::BatchOrder& order = session.data().train().order();
  console.print(
      fmt::format("training: {} parameters; {}; {} samples; batch size: {}; ranks: {}; {} iterations; output: {}",
                  format_count(session.plan().layout.state.parameter_count()), to_string(spec.precision),
                  format_count(order.samples), order.batch_size, place.ranks,
                  format_count(session.resolved().iterations), spec.output));
}

// One rank's part. All its methods are collective.
class Job {
 public:
  Job(Communicator& communicator, RunSpec given, JobOptions options)
      : communicator_(communicator),
        options_(std::move(options)),
        given_run_file_(to_yaml(given.document)),
        stops_(given.stop.time_limit),
        spec_(take_up_folder(std::move(given))) {
    report_phase(RankPhase::starting);
    opened_ = open_device(communicator_, spec_.device);
  }

  Outcome run() {
    if (!spec_.checkpoint.enabled) return start_and_train();
    const InterruptibleStart interruptible;
    try {
      return start_and_train();
    } catch (const JobError&) {
      const char* own = InterruptibleStart::reason();
      const std::string reason = first_text(communicator_, own != nullptr ? own : "");
      if (reason.empty()) throw;
      on_first_rank(communicator_, [&] {
        spare_replaced_run();
        fmt::print("stopped by {} before training, with nothing changed. Run the same command to go on\n", reason);
      });
      return Outcome::interrupted;
    }
  }

 private:
  Outcome start_and_train() {
    plan_run();
    fit_folder();
    const bool is_over = !has_work_left(spec_.stop, start_, session_->resolved().iterations);
    bool has_weights = false;
    on_first_rank(communicator_, [&] {
      has_weights = is_over && checkpoint()->header().finished != 0 && io::is_there(weights_file(spec_.output));
    });
    if (communicator_.any(has_weights)) return report_finished();
    for (JobObserver* observer : options_.observers) observer->on_planned(*session_, opened_, notes_);
    session_->prepare();
    together(communicator_, [&] { files_.check(); });
    files_.keep_streamed(session_->data().splits());
    if (spec_.sync.max_share) settle_period();
    on_first_rank(communicator_, [&] {
      run_file_ = to_yaml(resolved_document(session_->resolved(), session_->data(), imports_, conventions_));
    });
    run_file_ = communicator_.broadcast(run_file_, 0);
    SavedState state(session_->plan(), session_->replica(), communicator_);
    if (start_.iteration > 0) {
      report_phase(RankPhase::reading_checkpoint);
      state.restore(checkpoint(), rank_folder_);
    }
    if (is_over) {
      FinalWeights weights(*session_);
      write_weights(weights, start_, nullptr);
      return report_finished();
    }
    const bool is_signalled = communicator_.any(has_stop_signal());
    on_first_rank(communicator_, [&] {
      if (is_signalled) spare_replaced_run();
      folder_->claim(run_file_);
    });
    return train(state);
  }

  void spare_replaced_run() const {
    if (folder_ && folder_->replaces_run()) fail("stopped before training, so the run in '{}' stays", spec_.output);
  }

  [[nodiscard]] const io::CheckpointReader* checkpoint() const { return folder_ ? folder_->checkpoint() : nullptr; }

  // Gives the spec to train by, which keeps what an earlier job has settled. Only rank 0 need see the output folder.
  RunSpec take_up_folder(RunSpec given) {
    constexpr double kLongestLockWait = 10;
    set_collective_timeout(given.device.gpu.timeout_seconds + kLongestLockWait);
    report_phase(RankPhase::reading_checkpoint);
    on_first_rank(communicator_, [&] { folder_.emplace(given, options_.earlier_run); });
    verify_rank_files(given);
    on_first_rank(communicator_, [&] {
      for (const std::string& warning : folder_->warnings())
        print_problem("warning", warning + "; using the one before");
    });
    set_collective_timeout(given.device.gpu.timeout_seconds);
    const std::string run_file = communicator_.broadcast(folder_ ? folder_->resumed_run_file() : "", 0);
    if (run_file.empty()) return given;

    RunSpec resumed;
    together(communicator_, [&] { resumed = read_run_spec(parse_yaml_value(run_file, given.path), {}); });
    const io::CheckpointHeader header = folder_ ? checkpoint()->header() : io::CheckpointHeader{};
    start_ = from_first_rank(folder_ ? folder_->start() : start_);
    earlier_batch_size_ = from_first_rank(header.batch_size);
    if (folder_) {
      // What was measured of the data belongs to the first job, and a chosen period to the latest.
      Value first = parse_yaml_value(header.given_run_file, given.path);
      *first.find("sync") = *given.document.find("sync");
      given_run_file_ = to_yaml(first);
    }
    return resumed;
  }

  void verify_rank_files(const RunSpec& given) {
    while (true) {
      on_first_rank(communicator_, [&] { rank_folder_ = folder_->rank_folder(communicator_.place().ranks); });
      rank_folder_ = communicator_.broadcast(rank_folder_, 0);
      const std::string damage = rank_folder_.empty() ? "" : find_damaged_rank_file(communicator_, rank_folder_);
      if (damage.empty()) return;
      on_first_rank(communicator_, [&] { folder_->fall_back(given, damage); });
    }
  }

  template <class Plain>
  Plain from_first_rank(Plain value) {
    char* bytes = reinterpret_cast<char*>(&value);
    communicator_.broadcast({bytes, sizeof value}, 0).copy(bytes, sizeof value);
    return value;
  }

  void plan_run() {
    const DataSources sources = survey_data(spec_.data, communicator_, options_.sources);
    on_first_rank(communicator_, [&] {
      check_held_out(spec_, sources, checkpoint() != nullptr ? checkpoint()->header().run_file : "", notes_);
    });
    io::Sources all = sources.train;
    all.insert(all.end(), sources.validation.begin(), sources.validation.end());
    for (const io::Sources& extra : sources.extra_validation) all.insert(all.end(), extra.begin(), extra.end());
    files_ = io::FileWatch(all);
    session_ = std::make_unique<Session>(spec_, communicator_, *opened_.device, sources,
                                         Resumption{start_, earlier_batch_size_});
    require_same(communicator_, data_layout(session_->data()), "the size or type of the data");
    settle_conventions(sources);
    session_->measure_data();
    require_same(communicator_, data_layout(session_->data()), "the size or type of the data");
    imports_ = check_imports(session_->data(), communicator_);
    data_signature_ = io::common_fingerprint(session_->data().train(), communicator_);
  }

  // A resumed run keeps those of its first job.
  void settle_conventions(const DataSources& sources) {
    on_first_rank(communicator_, [&] {
      Conventions conventions(spec_);
      checkpoint() != nullptr ? conventions.check(sources.train) : conventions.learn(sources.train);
      conventions.check(sources.validation);
      for (const io::Sources& extra : sources.extra_validation) conventions.check(extra);
      conventions_ = conventions.text();
    });
    conventions_ = communicator_.broadcast(conventions_, 0);
  }

  void fit_folder() {
    on_first_rank(communicator_, [&] {
      folder_->check_fit(spec_, session_->data(), data_signature_, session_->resolved().iterations);
      notes_.insert(notes_.begin(), folder_->notes().begin(), folder_->notes().end());
    });
    start_ = from_first_rank(folder_ ? folder_->start() : start_);
  }

  void settle_period() {
    constexpr double kTrialSeconds = 1;
    const auto [every, note] = choose_period(*session_, communicator_, kTrialSeconds);
    if (!note.empty()) notes_.push_back(note);
    session_->set_sync_period(every);
  }

  Outcome train(SavedState& state) {
    const io::BatchOrder& order = session_->data().train().order();
    Console console(shows_bar(communicator_, spec_.log.progress));
    FinalWeights weights(*session_);
    Listeners listeners;
    std::optional<Checkpointer> checkpointer;
    together(communicator_, [&] {
      announce(console, spec_, opened_, *session_, notes_);
      listeners = make_listeners(console);
      if (order.rank == 0) weights.listen(listeners);
      if (!spec_.checkpoint.enabled) return;
      const io::CheckpointHeader header{.progress = {},
                                        .batch_size = order.batch_size,
                                        .ranks = order.ranks,
                                        .program_version = TUTTI_VERSION,
                                        .data_signature = data_signature_,
                                        .run_file = run_file_,
                                        .given_run_file = given_run_file_,
                                        .record = folder_ ? to_json(folder_->record(), false) : ""};
      checkpointer.emplace(spec_, order, communicator_, state, stops_, header, session_->spare_memory());
    });
    for (JobObserver* observer : options_.observers) observer->on_start(*session_, listeners);
    const EndReport end = session_->train(listeners, {checkpointer ? &*checkpointer : nullptr, &files_, start_});
    for (JobObserver* observer : options_.observers) observer->on_trained();

    const bool interrupted = end.ending == Ending::interrupted;
    // In this order, a checkpoint that says so proves that the weights are final and the metrics whole.
    if (!interrupted) write_weights(weights, end.progress, checkpointer ? &*checkpointer : nullptr);
    if (checkpointer) {
      together(communicator_, [&] {
        for (const auto& listener : listeners) listener->flush();
      });
      checkpointer->save_now(end.progress, !interrupted);
    }
    report_phase(RankPhase::finishing);
    together(communicator_, [&] {
      for (const auto& listener : listeners) listener->on_end(end);
      if (order.rank == 0) print_ending(console, end);
    });
    for (JobObserver* observer : options_.observers) observer->on_end(console, !interrupted);
    return interrupted ? Outcome::interrupted : Outcome::done;
  }

  void print_ending(const Console& console, const EndReport& end) const {
    if (end.ending == Ending::interrupted) {
      console.print(
          fmt::format("stopped by {} after iteration {} of {}, with a checkpoint. Run the same command{} to go on",
                      end.stop_reason, end.progress.iteration, session_->resolved().iterations,
                      options_.earlier_run == EarlierRun::overwrite ? " without --overwrite" : ""));
      if (end.progress.owed_validation == 0) return;
      console.print(end.iterations > 0 ? "note: the next job starts with the validation that is due"
                                       : "note: this job did not get through the validation that it started with. The "
                                         "next starts it anew, so give that more time or less validation data");
    } else if (spec_.stop.patience && end.progress.best_iteration > 0) {
      console.print(fmt::format("note: model.safetensors holds the weights of the best validation, after iteration {}",
                                end.progress.best_iteration));
    }
  }

  Listeners make_listeners(Console& console) const {
    const TrainingPlan& plan = session_->plan();
    const int rank = plan.layout.place.rank;
    const io::BatchOrder& order = session_->data().train().order();
    const StartReport start{plan.layout.place,  opened_.facts,    plan.bytes[Region::arena],
                            plan.layout.shared, start_.iteration, plan.run.iterations,
                            order.samples,      order.batch_size, plan.layout.state.parameter_count()};
    const std::filesystem::path metrics = metrics_file(spec_.output, rank);
    if (rank > 0) rewind_metrics(metrics, start_);  // rank 0 may not see this node's files
    Listeners listeners;
    const Cadence cadence = Cadence::of_metrics(spec_.log.metrics_every, rank, order.ranks);
    listeners.push_back(std::make_unique<MetricsListener>(metrics, cadence, start));
    listeners.push_back(std::make_unique<TimingListener>(console, rank, order.ranks, spec_.log.every));
    if (rank == 0) {
      listeners.push_back(
          std::make_unique<ProgressListener>(console, Range{start_.iteration, plan.run.iterations}, spec_.log.every));
    }
    if (rank == 0 && spec_.log.tensorboard) {
      const TensorBoardListener::Periods periods{.loss = cadence, .speed = spec_.log.every};
      listeners.push_back(
          std::make_unique<TensorBoardListener>(tensorboard_folder(spec_.output), order, start_.iteration, periods));
    }
    return listeners;
  }

  void write_weights(FinalWeights& weights, const io::Progress& end, Checkpointer* checkpointer) {
    report_phase(RankPhase::saving_weights);
    if (checkpointer != nullptr) checkpointer->finish_write();
    on_first_rank(communicator_, [&] { weights.write(end); });
  }

  Outcome report_finished() {
    on_first_rank(communicator_, [&] {
      folder_->repair_best_link(spec_);
      fmt::print(
          "the run in '{}' is already finished, after {} iterations. Raise train.{} to go on, or start again with "
          "--overwrite\n",
          io::printable(spec_.output), start_.iteration,
          is_out_of_patience(spec_.stop, start_) ? "early_stopping.patience"
                                                 : (spec_.length_is_epochs ? "epochs" : "iterations"));
    });
    return Outcome::done;
  }

  Communicator& communicator_;
  JobOptions options_;
  std::string given_run_file_;
  StopRequests stops_;
  std::optional<OutputFolder> folder_;  // on rank 0
  std::string rank_folder_;             // of the checkpoint, if this job's ranks have files there
  io::Progress start_;
  std::optional<std::int64_t> earlier_batch_size_;
  const RunSpec spec_;  // take_up_folder() gives it, and sets the members above
  OpenedDevice opened_;
  std::unique_ptr<Session> session_;
  ImportSummaries imports_;
  std::string conventions_;
  std::string run_file_;  // as run.yaml has it
  io::FileWatch files_;
  std::string data_signature_;
  std::vector<std::string> notes_;
};

}  // namespace

RunSpec read_job_spec(Communicator& communicator, const std::string& run_file,
                      const std::vector<std::string>& overrides) {
  require_same_build(communicator);
  RunSpec spec;
  together(communicator, [&] { spec = read_run_spec(run_file, overrides); });
  set_collective_timeout(spec.device.gpu.timeout_seconds);
  require_same(communicator, to_yaml(spec.document), "the run file");
  return spec;
}

Outcome run_job(Communicator& communicator, RunSpec spec, JobOptions options) {
  return Job(communicator, std::move(spec), std::move(options)).run();
}

}  // namespace tutti
