#include "trainer/doctor/trial.h"

#include "runtime/base/error.h"
#include "runtime/device/module_loader.h"
#include "trainer/commands/data_setup.h"
#include "trainer/doctor/rules.h"
#include "trainer/profile/op_profiler.h"
#include "trainer/scaling/step_trial.h"

namespace tutti::doctor {
namespace {

// Parts of the time that was asked for.
constexpr double kMainPart = 0.45;
constexpr double kLoadingPart = 0.07;
constexpr double kExperimentPart = 0.05;

void lengthen_windows(Measurements& m) {
  if (m.sync_every <= Trial::kLongestWindow) return;
  const double kept = static_cast<double>(Trial::kLongestWindow) / static_cast<double>(m.sync_every);
  const double saved = transfer_seconds(m) * (1 - kept);
  for (RankMeasurements& rank : m.ranks) {
    for (double* seconds : {&rank.pace.iteration, &rank.pace.sync, &rank.pace.typical_sync}) *seconds -= saved;
    rank.pace.sent_bytes *= kept;
  }
}

// Training with `device: cpu` does not look, since that loads NVIDIA's libraries.
void look_for_gpu(const DeviceConfig& config, RankMeasurements& rank) {
  if (config.kind != DeviceKind::cpu || !gpu_may_be_present()) return;
  try {
    const std::string name = load_gpu_module(default_gpu_module_path()).visible_gpus().front().name;
    rank.unused_gpu = fmt::format("{} sets device to cpu, which leaves the {} idle", config.where, name);
    rank.gpu_is_usable = true;
  } catch (const InputError& error) {
    rank.unused_gpu = fmt::format("{} sets device to cpu, and {}", config.where, error.what());
  }
}

void train_for(double seconds, TrainingRun& run, const Listeners& listeners, const PaceMeter& meter) {
  run.train(listeners, nullptr, [&] { return meter.has_run_for(seconds); });
}

const PaceMeter& add_meter(Listeners& listeners) {
  return static_cast<const PaceMeter&>(*listeners.emplace_back(std::make_unique<PaceMeter>()));
}

}  // namespace

Trial::Trial(RunConfig config, Communicator& communicator, double seconds)
    : config_(std::move(config)),
      communicator_(communicator),
      seconds_(seconds),
      opened_(open_device(communicator, config_.device)) {
  survey_data(config_.data, communicator_);
  const TrainingRun whole(config_, communicator_, *opened_.device);
  together(communicator_, [&] {
    examination_ = std::make_unique<Examination>(config_, opened_, whole);
    Measurements& own = examination_->own;
    own.checkpoint_every = config_.checkpoint.enabled ? config_.checkpoint.every_iterations : 0;
    look_for_gpu(config_.device, own.ranks[0]);
  });
  constexpr std::int64_t kQuickToDraw = 10'000'000;
  is_slow_to_draw_ = whole.plan().layout.state.parameter_count() > kQuickToDraw;
  data_ = choose_trial_data(whole.data().train(), config_.data.train.sources, config_.data.loading,
                            kLoadingPart * seconds_, communicator_);
  measure_data_on_a_part();
}

// The answers go into the document, from which every trial's settings are read. A mean can come from a few rows, but
// the classes must be those of all rows that are used.
void Trial::measure_data_on_a_part() {
  const auto measure = [&](const io::Sources& sources) {
    RunConfig part;
    std::optional<RunData> data;
    together(communicator_, [&] {
      part = trial_config({});
      part.data.train.sources = sources;
      data.emplace(part, communicator_.place());
    });
    measure_data(part, data->train(), communicator_);
    config_.document = part.document;
  };
  if (config_.data.measured[RunData::kInput].any() || config_.data.measured[RunData::kTarget].any()) {
    measure(first_rows(data_.sources, data_.quick_rows));
    if (config_.data.target.class_names.empty()) config_.document.find("data")->find("target")->erase("classes");
  }
  measure(data_.sources);
}

RunConfig Trial::trial_config(const std::vector<std::string>& overrides) const {
  constexpr std::int64_t kEndless = 1'000'000'000;
  RunConfig config = read_run_config(config_.document, overrides);
  config.data.train.sources = data_.sources;
  config.data.loading = data_.loading;
  config.data.validation.reset();
  config.schedule = {};  // a rate of 0 costs the same, and cannot diverge on a part of the data
  config.sync.every = std::min(config.sync.every, kLongestWindow);
  config.length = kEndless;
  config.length_is_epochs = false;
  return config;
}

Measurements Trial::examine() {
  RunConfig config;
  together(communicator_, [&] { config = trial_config({}); });
  TrainingRun run(config, communicator_, *opened_.device);
  run.prepare();

  Examination& examination = *examination_;
  if (config.sync.max_share) {
    choose_period(config, run, communicator_, kLoadingPart * seconds_);
    examination.own.sync_every = config.sync.every;
    record_period(*config_.document.find("sync"), std::to_string(config.sync.every));
    config.sync.every = std::min(config.sync.every, kLongestWindow);
    run.start_afresh();
  }
  examination.own.data.probed_read = data_.probed.read;
  examination.own.data.probed_decode = data_.probed.decode;
  const StopCounter stops;
  std::optional<ProcessWatch> processes;
  if (communicator_.place().local_rank == 0) processes.emplace();
  communicator_.barrier();
  Listeners listeners;
  const PaceMeter& meter = examination.begin(run, listeners);
  train_for(kMainPart * seconds_, run, listeners, meter);
  examination.end();
  if (processes) examination.own.ranks[0].neighbours = processes->busiest();

  Measurements all = examination.of_all_ranks(communicator_);
  examination.own.ops = time_ops(run, all);
  all = examination.of_all_ranks(communicator_);
  lengthen_windows(all);
  return all;
}

// Apart from the main run, since it slows a GPU, and only if a finding could use them.
std::vector<OpTime> Trial::time_ops(TrainingRun& run, const Measurements& so_far) {
  Listeners listeners;
  together(communicator_, [&] { listeners.push_back(std::make_unique<OpProfiler>(run, *opened_.device, 1)); });
  const Profile& profile = static_cast<const OpProfiler&>(*listeners[0]).profile();
  const bool has_slow_path =
      std::ranges::any_of(profile.ops, [](const OpProfile& op) { return !op.slow_path.empty(); });
  const bool has_heavy_layer = std::ranges::count(diagnose(so_far), "architecture", &Finding::check) > 0;
  if (communicator_.minimum((has_slow_path && config_.precision != DType::f64) || has_heavy_layer ? 0 : 1) == 1)
    return {};

  const PaceMeter& meter = add_meter(listeners);
  train_for(kExperimentPart * seconds_, run, listeners, meter);
  const Pace& pace = examination_->own.ranks[0].pace;
  const double computing = (pace.own() - pace.etl) / pace.iteration;
  std::vector<OpTime> ops;
  for (const OpProfile& op : profile.ops) {
    if (op.pass == Pass::sync || op.calls == 0 || pace.iteration == 0) continue;
    ops.push_back(
        {op.op, op.layer, computing * op.seconds / profile.op_seconds(), op.pass == Pass::update, op.slow_path});
  }
  return ops;
}

std::int64_t Trial::largest_batch() const { return std::min(data_.sources[0]->rows() / 2, 2 * data_.quick_rows); }

std::optional<double> Trial::speed_with(const std::vector<std::string>& overrides) {
  communicator_.release_all();
  try {
    RunConfig config;
    together(communicator_, [&] { config = trial_config(overrides); });
    const std::int64_t rows = data_.sources[0]->rows();
    const std::int64_t batch =
        std::min(rows, config.data.batch_size * (config.data.batch_is_per_rank ? communicator_.place().ranks : 1));
    config.data.train.sources =
        first_rows(data_.sources, std::max<std::int64_t>(1, std::min(rows, data_.quick_rows / 4) / batch) * batch);
    config.data.loading.shuffle = {};
    config.data.loading.memory = std::max(config_.data.loading.memory, io::LoadSettings().memory);
    config.initial_weights.reset();

    // A run that starts later has no weights drawn, and zeros take as long to multiply.
    TrainingRun run(config, communicator_, *opened_.device, {.iteration = is_slow_to_draw_ ? 1 : 0});
    const bool is_tight = run.plan().bytes[Region::arena] > opened_.device->memory_budget() / 2;
    if (communicator_.minimum(is_tight ? 0 : 1) == 0) return std::nullopt;
    run.prepare();
    Listeners listeners;
    const PaceMeter& meter = add_meter(listeners);
    train_for(kExperimentPart * seconds_, run, listeners, meter);
    const auto nanoseconds = -communicator_.minimum(-static_cast<std::int64_t>(1e9 * meter.pace().iteration));
    if (nanoseconds == 0) return std::nullopt;
    return 1e9 * static_cast<double>(batch) / static_cast<double>(nanoseconds);
  } catch (const JobError&) {
    return std::nullopt;  // the changed job was never asked for, so its failure is none of the user's
  }
}

}  // namespace tutti::doctor
