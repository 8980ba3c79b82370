#include "trainer/diagnostics/doctor/experiments.h"

#include <cstdlib>

#include "runtime/cpu/threads.h"
#include "trainer/diagnostics/doctor/rules.h"

namespace tutti::doctor {
namespace {

// While it lives, the process is as a fix would have started it.
class ChangedProcess {
 public:
  ChangedProcess(Remedy remedy, const Measurements& m, RankPlace place) : own_(m.ranks[place.rank]), remedy_(remedy) {
    if (remedy == Remedy::vector_level) cpu::set_vector_level(cpu::supported_vector_level());
    if (remedy == Remedy::threads) cpu::start_threads(fitting_threads(m, place.rank));
    if (remedy != Remedy::binding) return;
    const std::vector<int> cores = one_for_each_core(launchers_cpus(own_.cpus));
    const std::ptrdiff_t each = std::max(1, usable_cores(own_) / place.local_ranks);
    const auto first = cores.begin() + place.local_rank * each;
    bind_process({first, first + each});
    cpu::start_threads(static_cast<int>(each));
  }

  ~ChangedProcess() {
    if (remedy_ == Remedy::vector_level) cpu::set_vector_level(level_);
    if (remedy_ == Remedy::binding) bind_process(own_.cpus);
    if (remedy_ == Remedy::binding || remedy_ == Remedy::threads) cpu::start_threads(own_.threads);
  }

  ChangedProcess(const ChangedProcess&) = delete;
  ChangedProcess& operator=(const ChangedProcess&) = delete;

  // OpenMP keeps to the places that it started with, and a Slurm step to its own cores.
  static bool can(Remedy remedy, const RankMeasurements& own, RankPlace place) {
    if (remedy == Remedy::setting) return true;
    if (!own.gpu.name.empty()) return false;
    return remedy != Remedy::binding ||
           (std::getenv("OMP_PROC_BIND") == nullptr && std::getenv("OMP_PLACES") == nullptr &&
            std::ssize(one_for_each_core(launchers_cpus(own.cpus))) >= std::max(usable_cores(own), place.local_ranks));
  }

 private:
  const RankMeasurements& own_;
  Remedy remedy_;
  cpu::VectorLevel level_ = cpu::vector_level();
};

class Experiments {
 public:
  Experiments(Trial& trial, Measurements& m) : trial_(trial), m_(m), place_(trial.communicator().place()) {}

  void try_fix(const Finding& finding) {
    if (finding.remedy == Remedy::none || !on_all(ChangedProcess::can(finding.remedy, m_.ranks[place_.rank], place_)))
      return;
    if (!has_time_for(step_seconds())) return;
    const auto with_fix = [&] {
      if (finding.remedy == Remedy::setting)
        return trial_.speed_with({finding.fix.substr(kSetFlag.size())}).value_or(0);
      const ChangedProcess changed(finding.remedy, m_, place_);
      return trial_.speed_with({}).value_or(0);
    };
    Experiment experiment{finding.fix, own_speed(), with_fix()};
    if (is_quick(step_seconds()) && experiment.after > 0) {
      experiment.before = own_speed_again();
      experiment.after = std::max(experiment.after, with_fix());
    }
    if (experiment.before > 0 && experiment.after > 0) m_.experiments.push_back(experiment);
  }

  void try_larger_batches() {
    constexpr std::int64_t kFactor = 4;
    constexpr double kWorthGoingOn = 1.2;
    constexpr std::size_t kMostSizes = 5;
    const std::int64_t ample_share = m_.ranks[0].gpu.name.empty() ? 64 * m_.ranks[0].threads : 4096;
    std::vector<BatchSpeed> speeds;
    double step = step_seconds();
    for (std::int64_t batch = kFactor * round_up<std::int64_t>(m_.batch_size, place_.ranks);
         batch <= trial_.largest_batch() && speeds.size() < kMostSizes && has_time_for(kFactor * step);
         batch *= kFactor) {
      if (speeds.empty()) speeds.push_back({m_.batch_size, own_speed()});
      const double speed = speed_at(batch);
      if (speed == 0 || speeds[0].samples_per_second == 0) break;
      const bool rose = speed >= kWorthGoingOn * speeds.back().samples_per_second;
      speeds.push_back({batch, speed});
      step = static_cast<double>(batch) / speed;
      if (!rose || batch / place_.ranks >= ample_share) break;
    }
    if (speeds.size() < 2) return;

    // The machine may only have had a slow moment.
    const double best = std::ranges::max(speeds, {}, &BatchSpeed::samples_per_second).samples_per_second;
    if (best >= (1 + batch_gain_needed(m_)) * speeds[0].samples_per_second) {
      const double in_main_run = static_cast<double>(m_.batch_size) / step_seconds();
      speeds[0].samples_per_second = std::max(own_speed_again(), in_main_run);
    }
    m_.batch_speeds = speeds;
  }

 private:
  [[nodiscard]] double step_seconds() const { return m_.ranks[0].pace.iteration; }
  [[nodiscard]] bool is_quick(double step) const { return step < trial_.seconds() / 50; }
  bool on_all(bool holds) { return trial_.communicator().all(holds); }

  // A run takes at least two periods.
  bool has_time_for(double step) {
    const auto steps = static_cast<double>(2 * std::min(m_.sync_every, Trial::kLongestPeriod));
    return on_all(step > 0 && watch_.seconds() + steps * step < 1.2 * trial_.seconds());
  }

  double speed_at(std::int64_t batch) {
    return trial_.speed_with({fmt::format("data.batch_size={}", batch)}).value_or(0);
  }

  // The best so far, since other work on a machine only ever slows it.
  double own_speed_again() { return own_speed_ = std::max(own_speed_, trial_.speed_with({}).value_or(0)); }
  double own_speed() { return own_speed_ > 0 ? own_speed_ : own_speed_again(); }

  Trial& trial_;
  Measurements& m_;
  RankPlace place_;
  Stopwatch watch_;
  double own_speed_ = 0;
};

}  // namespace

void experiment(Trial& trial, Measurements& m) {
  Experiments experiments(trial, m);
  for (const Finding& finding : diagnose(m)) experiments.try_fix(finding);
  experiments.try_larger_batches();
}

}  // namespace tutti::doctor
