#pragma once

#include <memory>
#include <span>

#include "runtime/exec/op_timer.h"
#include "trainer/diagnostics/profile/profile.h"
#include "trainer/run/listeners/listener.h"

namespace tutti {

class Program;
class Session;

// While it lives, a prepared run's training steps are timed op by op. As one of the run's listeners, it adds up the
// times of all iterations after the warm-up. The run must outlive it.
class OpProfiler : public Listener {
 public:
  OpProfiler(Session& run, Device& device, std::int64_t warm_up_iterations);
  ~OpProfiler() override;
  OpProfiler(const OpProfiler&) = delete;
  OpProfiler& operator=(const OpProfiler&) = delete;

  void on_iteration(const IterationReport& report) override;
  void on_end(const EndReport& /*report*/) override {}

  [[nodiscard]] const Profile& profile() const { return profile_; }

  // Of the iteration that was reported last.
  [[nodiscard]] std::span<const OpTimer::Lap> laps() const { return laps_; }
  [[nodiscard]] double start_of_laps() const { return timer_->start_of_read_run(); }

  // The place in profile().ops of the op of a lap with a node's label.
  [[nodiscard]] std::size_t row_of(const OpTimer::Lap& lap) const { return nodes_[lap.label].row; }

  // In one step.
  [[nodiscard]] std::size_t most_kernels() const { return most_kernels_; }
  [[nodiscard]] std::size_t most_collectives() const { return most_collectives_; }

 private:
  struct TimedNode {
    std::size_t row = 0;
    double flops = 0;
    double bytes = 0;
  };

  struct TimedProgram {
    Program* program;
    std::size_t first_label;
  };

  void list_nodes(Session& run);
  void stop_timing() noexcept;

  int rank_;
  std::int64_t warm_up_left_;
  Profile profile_;
  std::vector<TimedNode> nodes_;  // by label
  std::vector<TimedProgram> programs_;
  TimedNode join_;
  std::size_t most_kernels_ = 0;
  std::size_t most_collectives_ = 0;
  std::unique_ptr<OpTimer> timer_;
  std::span<const OpTimer::Lap> laps_;
};

}  // namespace tutti
