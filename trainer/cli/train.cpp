#include <memory>

#include "io/files/lookup.h"
#include "io/files/unicode.h"
#include "io/formats/yaml/yaml.h"
#include "io/loader/fingerprint.h"
#include "runtime/base/text.h"
#include "runtime/comm/watch.h"
#include "trainer/cli/commands.h"
#include "trainer/diagnostics/doctor/examination.h"
#include "trainer/diagnostics/profile/job_profiler.h"
#include "trainer/diagnostics/profile/roofline.h"
#include "trainer/infer/saved_run.h"
#include "trainer/run/data_setup.h"
#include "trainer/run/final_weights.h"
#include "trainer/run/held_out.h"
#include "trainer/run/host_program.h"
#include "trainer/run/imported_classes.h"
#include "trainer/run/imported_files.h"
#include "trainer/run/listeners/console.h"
#include "trainer/run/listeners/metrics_listener.h"
#include "trainer/run/listeners/progress_listener.h"
#include "trainer/run/listeners/tensorboard_listener.h"
#include "trainer/run/listeners/timing_listener.h"
#include "trainer/run/open_device.h"
#include "trainer/run/output/checkpointer.h"
#include "trainer/run/output/output_folder.h"
#include "trainer/run/output/run_files.h"
#include "trainer/run/same_job.h"
#include "trainer/run/session.h"
#include "trainer/run/step_trial.h"
#include "trainer/run/validation.h"

namespace tutti {
namespace {

// Ranks that share a cache must also agree on how the data is stored.
std::string data_layout(const RunData& data) {
  std::string text = to_string(data.model_input().type.dtype);
  for (const io::Split& split : data.splits()) {
    for (const io::Field& field : split.fields()) {
      const io::Source& source = field.source();
      text +=
          fmt::format("\n{} samples of shape {} and {} bytes, in {} datasets and chunks of {}", source.rows(),
                      to_string(source.sample_shape()), source.row_bytes(), source.parts().size(), source.chunk_rows());
    }
  }
  return text;
}

bool shows_bar(Communicator& communicator, ProgressStyle style) {
  if (style != ProgressStyle::automatic) return style == ProgressStyle::bar;
  return communicator.minimum(communicator.place().rank != 0 || output_reaches_terminal() ? 1 : 0) == 1;
}

void announce(const Console& console, const RunSpec& spec, const OpenedDevice& opened, const Session& run,
              const std::vector<std::string>& job_notes) {
  const RankPlace place = run.plan().layout.place;
  console.print(fmt::format("[rank {}] {}", place.rank, describe(opened.facts)));
  if (place.rank != 0) return;
  for (const auto* notes : {&opened.notes, &run.notes(), &job_notes}) {
    for (const std::string& note : *notes) console.print("note: " + note);
  }
  if (opened.gpu && opened.gpu->major >= 8 && spec.precision == DType::f32 && !spec.device.gpu.tf32) {
    const double gain = estimate_tf32_gain(run.plan().stages.begin()->second.graph, opened.gpu->name);
    if (gain >= 1.1) {
      console.print(
          fmt::format("note: fp32 leaves the tensor cores idle. With gpu.tf32=true, as in PyTorch's convolutions, a "
                      "step is {:.1f} times as fast by estimate",
                      gain));
    }
  }
  for (const io::Split& split : run.data().splits()) {
    for (const std::string& note : split.notes()) console.print("note: " + note);
  }
  if (const std::int64_t frozen = run.plan().layout.state.frozen_count()) {
    console.print(fmt::format("note: {} of the parameters are frozen", format_count(frozen)));
  }
  const io::BatchOrder& order = run.data().train().order();
  console.print(fmt::format(
      "training: {} parameters; {}; {} samples; batch size: {}; ranks: {}; {} iterations; output: {}",
      format_count(run.plan().layout.state.parameter_count()), to_string(spec.precision), format_count(order.samples),
      order.batch_size, place.ranks, format_count(run.plan().iterations), spec.output));
}

// One rank's part in `tutti train`. All its methods are collective.
class Job {
 public:
  Job(Communicator& communicator, RunSpec spec, EarlierRun choice, const HostProgram* host)
      : communicator_(communicator),
        host_(host),
        spec_(std::move(spec)),
        overwrite_(choice == EarlierRun::overwrite),
        given_run_file_(to_yaml(spec_.document)),
        stops_(spec_.stop.time_limit) {
    report_phase(RankPhase::reading_checkpoint);
    on_first_rank(communicator_, [&] {
      for (const std::string& warning : folder_.emplace(spec_, choice).warnings())
        print_problem("warning", warning + "; using the one before");
    });
    set_collective_timeout(spec_.device.gpu.timeout_seconds);
    take_up_checkpoint();
    report_phase(RankPhase::starting);
    opened_ = open_device(communicator_, spec_.device);
    plan_run();
  }

  Outcome run() {
    fit_folder();
    const bool is_over = start_.iteration == run_->plan().iterations || is_out_of_patience(spec_.stop, start_);
    bool has_weights = false;
    on_first_rank(communicator_, [&] {
      has_weights = is_over && checkpoint()->header().finished != 0 && io::is_there(weights_file(spec_.output));
    });
    if (communicator_.minimum(has_weights ? 0 : 1) == 0) return report_finished();

    JobProfiler profiler(spec_, communicator_, *opened_.device, *run_);
    together(communicator_, [&] { examination_ = std::make_unique<doctor::Examination>(spec_, opened_, *run_); });
    run_->prepare();
    together(communicator_, [&] { files_.check(); });
    files_.keep_streamed(run_->data().splits());
    record_shuffle(spec_, run_->data().train());
    record_sample_shapes(spec_, run_->data().train());
    record_split_rows(spec_, run_->data().train());
    record_imported_classes(spec_, run_->data().train());
    if (spec_.sync.max_share) settle_period();
    SavedState state(spec_, run_->plan(), run_->replica(), communicator_);
    if (start_.iteration > 0) {
      report_phase(RankPhase::reading_checkpoint);
      state.restore(checkpoint());
    }
    if (is_over) {
      FinalWeights weights(spec_, *run_);
      write_weights(weights, start_, nullptr);
      return report_finished();
    }
    const bool is_signalled = communicator_.minimum(has_stop_signal() ? 0 : 1) == 0;
    on_first_rank(communicator_, [&] {
      if (is_signalled && folder_->replaces_run())
        fail("stopped before training, so the run in '{}' stays", spec_.output);
      folder_->claim(spec_);
    });
    return train(state, profiler);
  }

 private:
  [[nodiscard]] const io::CheckpointReader* checkpoint() const { return folder_ ? folder_->checkpoint() : nullptr; }

  // Only rank 0 need see the output folder.
  void take_up_checkpoint() {
    const std::string run_file = communicator_.broadcast(folder_ ? folder_->resumed_run_file() : "", 0);
    if (run_file.empty()) return;
    together(communicator_, [&] { spec_ = read_run_spec(parse_yaml_value(run_file, spec_.path), {}); });
    const io::CheckpointHeader header = folder_ ? checkpoint()->header() : io::CheckpointHeader{};
    start_ = from_first_rank(folder_ ? folder_->start() : start_);
    spec_.data.batch_size = from_first_rank(header.batch_size);
    spec_.data.batch_is_per_rank = false;
    if (!folder_) return;
    // What was measured of the data belongs to the first job, and a chosen period to the latest.
    Value given = parse_yaml_value(header.given_run_file, spec_.path);
    *given.find("sync") = *parse_yaml_value(given_run_file_, spec_.path).find("sync");
    given_run_file_ = to_yaml(given);
  }

  template <class Plain>
  Plain from_first_rank(Plain value) {
    char* bytes = reinterpret_cast<char*>(&value);
    communicator_.broadcast({bytes, sizeof value}, 0).copy(bytes, sizeof value);
    return value;
  }

  void plan_run() {
    if (host_ != nullptr) spec_.data.train.sources = host_->train;
    if (host_ != nullptr && spec_.data.validation) spec_.data.validation->sources = host_->validation;
    survey_data(spec_.data, communicator_);
    on_first_rank(communicator_, [&] {
      check_held_out(spec_, checkpoint() != nullptr ? checkpoint()->header().run_file : "", notes_);
    });
    io::Sources sources = spec_.data.train.sources;
    if (const auto& validation = spec_.data.validation)
      std::ranges::copy(validation->sources, std::back_inserter(sources));
    files_ = io::FileWatch(sources, communicator_.place());
    const auto plan = [&] {
      run_ = std::make_unique<Session>(spec_, communicator_, *opened_.device, start_);
      require_same(communicator_, data_layout(run_->data()), "the size or type of the data");
    };
    // Measuring may read all the data, so mistakes in the run file show before it. The plan then needs what it found.
    plan();
    report_phase(RankPhase::reading_data);
    if (measure_data(spec_, run_->data().train(), communicator_)) plan();
    check_and_record_imports(spec_, communicator_);
    together(communicator_, [&] { data_signature_ = io::fingerprint(run_->data().train()); });
    require_same(communicator_, data_signature_, "the training data");
  }

  void fit_folder() {
    on_first_rank(communicator_, [&] {
      folder_->check_fit(spec_, run_->data(), data_signature_, run_->plan().iterations);
      notes_.insert(notes_.begin(), folder_->notes().begin(), folder_->notes().end());
    });
    start_ = from_first_rank(folder_ ? folder_->start() : start_);
    if (start_.best_iteration == 0 && start_.validations_since_best == 0) run_->forget_best();
  }

  void settle_period() {
    constexpr double kTrialSeconds = 1;
    if (const auto note = choose_period(spec_, *run_, communicator_, kTrialSeconds)) notes_.push_back(*note);
    examination_->own.sync_every = spec_.sync.every;
    run_->start_afresh();
  }

  Outcome train(SavedState& state, JobProfiler& profiler) {
    const io::BatchOrder& order = run_->data().train().order();
    Console console(shows_bar(communicator_, spec_.log.progress));
    FinalWeights weights(spec_, *run_);
    Listeners listeners;
    std::optional<Checkpointer> checkpointer;
    together(communicator_, [&] {
      announce(console, spec_, opened_, *run_, notes_);
      listeners = make_listeners(console);
      if (order.rank == 0) weights.listen(listeners);
      if (!spec_.checkpoint.enabled) return;
      const io::CheckpointHeader header{.progress = {},
                                        .batch_size = order.batch_size,
                                        .ranks = order.ranks,
                                        .program_version = TUTTI_VERSION,
                                        .data_signature = data_signature_,
                                        .run_file = to_yaml(spec_.document),
                                        .given_run_file = given_run_file_,
                                        .record = folder_ ? to_json(folder_->record(), false) : ""};
      checkpointer.emplace(spec_, order, communicator_, state, stops_, header);
    });

    profiler.listen(*run_, listeners);
    record_findings(*examination_, communicator_, spec_.output);
    examination_->begin(*run_, listeners);
    const EndReport end = run_->train(listeners, checkpointer ? &*checkpointer : nullptr, {}, &files_);
    examination_->end();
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
    const std::string top_finding = record_findings(*examination_, communicator_, spec_.output);
    together(communicator_, [&] {
      for (const auto& listener : listeners) listener->on_end(end);
      if (const std::int64_t best = end.progress.best_iteration;
          !interrupted && order.rank == 0 && spec_.stop.patience && best > 0) {
        console.print(
            fmt::format("note: model.safetensors holds the weights of the best validation, after iteration {}", best));
      }
      if (!interrupted && !top_finding.empty()) console.print(top_finding);
      if (!interrupted || order.rank != 0) return;
      console.print(fmt::format(
          "stopped by {} after iteration {} of {}, with a checkpoint. Run the same command{} to go on", end.stop_reason,
          end.progress.iteration, run_->plan().iterations, overwrite_ ? " without --overwrite" : ""));
    });
    profiler.report(console);
    return interrupted ? Outcome::interrupted : Outcome::done;
  }

  Listeners make_listeners(Console& console) const {
    const TrainingPlan& plan = run_->plan();
    const int rank = plan.layout.place.rank;
    const io::BatchOrder& order = run_->data().train().order();
    const StartReport start{plan.layout.place,  opened_.facts,    plan.bytes[Region::arena],
                            plan.layout.shared, start_.iteration, plan.iterations,
                            order.samples,      order.batch_size, plan.layout.state.parameter_count()};
    const std::filesystem::path metrics = metrics_file(spec_.output, rank);
    if (rank > 0) rewind_metrics(metrics, start_.iteration);  // rank 0 may not see this node's files
    Listeners listeners;
    listeners.push_back(std::make_unique<MetricsListener>(metrics, spec_.log.metrics_every, start));
    listeners.push_back(std::make_unique<TimingListener>(console, rank, spec_.log.every));
    if (rank == 0) {
      listeners.push_back(
          std::make_unique<ProgressListener>(console, Range{start_.iteration, plan.iterations}, spec_.log.every));
    }
    if (rank == 0 && spec_.log.tensorboard) {
      const TensorBoardListener::Periods periods{.loss = spec_.log.metrics_every, .speed = spec_.log.every};
      listeners.push_back(
          std::make_unique<TensorBoardListener>(tensorboard_folder(spec_.output), order, start_.iteration, periods));
    }
    if (host_ != nullptr) listeners.push_back(host_->make_listener());
    return listeners;
  }

  void write_weights(FinalWeights& weights, const io::Progress& end, Checkpointer* checkpointer) {
    report_phase(RankPhase::saving_weights);
    on_first_rank(communicator_, [&] {
      if (checkpointer != nullptr) checkpointer->finish_write();
      weights.write(end);
    });
  }

  Outcome report_finished() {
    on_first_rank(communicator_, [&] {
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
  const HostProgram* host_;
  RunSpec spec_;
  bool overwrite_;
  std::string given_run_file_;
  StopRequests stops_;
  std::optional<OutputFolder> folder_;  // on rank 0
  io::Progress start_;
  OpenedDevice opened_;
  std::unique_ptr<Session> run_;
  std::unique_ptr<doctor::Examination> examination_;
  io::FileWatch files_;
  std::string data_signature_;
  std::vector<std::string> notes_;
};

}  // namespace

Outcome train(Communicator& communicator, const RunArguments& arguments, EarlierRun choice) {
  if (arguments.host == nullptr) catch_stop_signals();
  require_same_build(communicator);
  RunSpec spec;
  together(communicator, [&] { spec = read_run_spec(arguments.run_file, arguments.overrides); });
  constexpr double kLongestLockWait = 10;
  set_collective_timeout(spec.device.gpu.timeout_seconds + kLongestLockWait);
  require_same(communicator, to_yaml(spec.document), "the run file");
  if (!spec.checkpoint.enabled && arguments.host == nullptr) release_stop_signals();
  return Job(communicator, std::move(spec), choice, arguments.host).run();
}

}  // namespace tutti
