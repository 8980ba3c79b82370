#include "trainer/diagnostics/doctor/trial.h"

#include "runtime/base/error.h"
#include "runtime/exec/module_loader.h"
#include "trainer/diagnostics/doctor/rules.h"
#include "trainer/diagnostics/profile/op_profiler.h"
#include "trainer/run/step_trial.h"

namespace tutti::doctor {
namespace {

// Parts of the time that was asked for.
constexpr double kMainPart = 0.45;
constexpr double kLoadingPart = 0.07;
constexpr double kExperimentPart = 0.05;

void lengthen_periods(Measurements& m) {
  if (m.sync_every <= Trial::kLongestPeriod) return;
  const double kept = static_cast<double>(Trial::kLongestPeriod) / static_cast<double>(m.sync_every);
  const double saved = transfer_seconds(m) * (1 - kept);
  for (RankMeasurements& rank : m.ranks) {
    for (double* seconds : {&rank.pace.iteration, &rank.pace.sync, &rank.pace.typical_sync}) *seconds -= saved;
    rank.pace.sent_bytes *= kept;
  }
}

// Training with `device: cpu` does not look, since that loads NVIDIA's libraries.
void look_for_gpu(const DeviceSpec& spec, RankMeasurements& rank) {
  if (spec.kind != DeviceKind::cpu || !gpu_may_be_present()) return;
  try {
    const std::string name = load_gpu_module(default_gpu_module_path()).visible_gpus().front().name;
    rank.unused_gpu = fmt::format("{} sets device to cpu, which leaves the {} idle", spec.where, name);
    rank.gpu_is_usable = true;
  } catch (const InputError& error) {
    rank.unused_gpu = fmt::format("{} sets device to cpu, and {}", spec.where, error.what());
  }
}

void train_for(double seconds, Session& run, const Listeners& listeners, const PaceMeter& meter) {
  run.train(listeners, {.is_enough = [&] { return meter.has_run_for(seconds); }});
}

const PaceMeter& add_meter(Listeners& listeners) {
  return static_cast<const PaceMeter&>(*listeners.emplace_back(std::make_unique<PaceMeter>()));
}

}  // namespace

Trial::Trial(RunSpec spec, Communicator& communicator, double seconds)
    : spec_(std::move(spec)),
      communicator_(communicator),
      seconds_(seconds),
      opened_(open_device(communicator, spec_.device)) {
  const Session whole(spec_, communicator_, *opened_.device);
  together(communicator_, [&] {
    examination_ = std::make_unique<Examination>(opened_, whole);
    Measurements& own = examination_->own;
    own.checkpoint_every = spec_.checkpoint.enabled ? spec_.checkpoint.every_iterations : 0;
    look_for_gpu(spec_.device, own.ranks[0]);
  });
  constexpr std::int64_t kQuickToDraw = 10'000'000;
  is_slow_to_draw_ = whole.plan().layout.state.parameter_count() > kQuickToDraw;
  data_ = choose_trial_data(whole.data().train(), whole.data().sources().train, spec_.data.loading,
                            kLoadingPart * seconds_, communicator_);
  measure_data_on_a_part();
}

// A mean can come from a few rows, but the classes must be those of all rows that are used.
void Trial::measure_data_on_a_part() {
  const auto measure = [&](const io::Sources& sources) {
    RunSpec part;
    std::unique_ptr<RunData> data;
    together(communicator_, [&] {
      part = trial_spec({});
      data = std::make_unique<RunData>(part, DataSources{sources, {}}, communicator_.place());
    });
    data->measure(communicator_);
    return data->fields();
  };
  std::vector<io::FieldSpec>& fields = spec_.data.fields;
  if (std::ranges::any_of(fields, &io::Measured::any, &io::FieldSpec::measured)) {
    const std::vector<io::FieldSpec> found = measure(first_rows(data_.sources, data_.quick_rows));
    for (std::size_t index = 0; index < fields.size(); ++index) {
      if (fields[index].measured.any()) fields[index] = found[index];
    }
  }
  fields = measure(data_.sources);
}

RunSpec Trial::trial_spec(const std::vector<std::string>& overrides) const {
  constexpr std::int64_t kEndless = 1'000'000'000;
  RunSpec spec = read_run_spec(spec_.document, overrides);
  spec.data.fields = spec_.data.fields;
  spec.data.loading = data_.loading;
  spec.data.validation.reset();
  spec.schedule = {};  // a rate of 0 costs the same, and cannot diverge on a part of the data
  if (spec.sync.max_share) spec.sync.every = spec_.sync.every;
  if (!spec_.sync.max_share) spec.sync.max_share.reset();
  spec.sync.every = std::min(spec.sync.every, kLongestPeriod);
  spec.length = kEndless;
  spec.length_is_epochs = false;
  return spec;
}

Measurements Trial::examine() {
  RunSpec spec;
  together(communicator_, [&] { spec = trial_spec({}); });
  Session run(spec, communicator_, *opened_.device, {data_.sources, {}});
  run.prepare();

  Examination& examination = *examination_;
  if (spec.sync.max_share) {
    spec_.sync.every = choose_period(run, communicator_, kLoadingPart * seconds_).every;
    spec_.sync.max_share.reset();
    examination.own.sync_every = spec_.sync.every;
    run.set_sync_period(std::min(spec_.sync.every, kLongestPeriod));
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
  lengthen_periods(all);
  return all;
}

// Apart from the main run, since it slows a GPU, and only if a finding could use them.
std::vector<OpTime> Trial::time_ops(Session& run, const Measurements& so_far) {
  Listeners listeners;
  together(communicator_, [&] { listeners.push_back(std::make_unique<OpProfiler>(run, *opened_.device, 1)); });
  const Profile& profile = static_cast<const OpProfiler&>(*listeners[0]).profile();
  const bool has_slow_path =
      std::ranges::any_of(profile.ops, [](const OpProfile& op) { return !op.slow_path.empty(); });
  const bool has_heavy_layer = std::ranges::count(diagnose(so_far), "architecture", &Finding::check) > 0;
  if (!communicator_.any((has_slow_path && spec_.precision != DType::f64) || has_heavy_layer)) return {};

  const PaceMeter& meter = add_meter(listeners);
  train_for(kExperimentPart * seconds_, run, listeners, meter);
  const Pace& pace = examination_->own.ranks[0].pace;
  const double computing = (pace.own() - pace.etl) / pace.iteration;
  const double op_seconds = profile.total().seconds;
  std::vector<OpTime> ops;
  for (const OpProfile& op : profile.ops) {
    if (op.pass == Pass::sync || op.calls == 0 || pace.iteration == 0) continue;
    ops.push_back({op.op, op.layer, computing * op.seconds / op_seconds, op.pass == Pass::update, op.slow_path});
  }
  return ops;
}

std::int64_t Trial::largest_batch() const { return std::min(data_.sources[0]->rows() / 2, 2 * data_.quick_rows); }

std::optional<double> Trial::speed_with(const std::vector<std::string>& overrides) {
  communicator_.release_all();
  try {
    RunSpec spec;
    together(communicator_, [&] { spec = trial_spec(overrides); });
    const std::int64_t rows = data_.sources[0]->rows();
    const std::int64_t batch =
        std::min(rows, spec.data.batch_size * (spec.data.batch_is_per_rank ? communicator_.place().ranks : 1));
    const io::Sources sources =
        first_rows(data_.sources, std::max<std::int64_t>(1, std::min(rows, data_.quick_rows / 4) / batch) * batch);
    spec.data.loading.shuffle = {};
    spec.data.loading.memory = std::max(spec_.data.loading.memory, io::LoadSettings().memory);
    spec.initial_weights.reset();

    // A run that starts later has no weights drawn, and zeros take as long to multiply.
    Session run(spec, communicator_, *opened_.device, {sources, {}},
                {{.iteration = is_slow_to_draw_ ? 1 : 0}, std::nullopt});
    const bool is_tight = run.plan().bytes[Region::arena] > opened_.device->memory_budget() / 2;
    if (communicator_.any(is_tight)) return std::nullopt;
    run.prepare();
    Listeners listeners;
    const PaceMeter& meter = add_meter(listeners);
    train_for(kExperimentPart * seconds_, run, listeners, meter);
    const auto nanoseconds = communicator_.maximum(static_cast<std::int64_t>(1e9 * meter.pace().iteration));
    if (nanoseconds == 0) return std::nullopt;
    return 1e9 * static_cast<double>(batch) / static_cast<double>(nanoseconds);
  } catch (const JobError&) {
    return std::nullopt;  // the changed job was never asked for, so its failure is none of the user's
  }
}

}  // namespace tutti::doctor
