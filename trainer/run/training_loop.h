#pragma once

#include <array>
#include <exception>

#include "io/loader/file_watch.h"
#include "io/loader/prefetcher.h"
#include "trainer/compile/step_plan.h"
#include "trainer/run/agreement.h"
#include "trainer/run/output/checkpointer.h"
#include "trainer/run/step_queue.h"
#include "trainer/run/validation.h"

namespace tutti {

struct Feed {
  io::Prefetcher* batches = nullptr;
  io::BatchOrder order;
};

// What a job or a trial adds to the plain loop.
struct TrainingHooks {
  Checkpointer* checkpointer = nullptr;
  io::FileWatch* files = nullptr;
  std::optional<io::Progress> start = std::nullopt;  // the plan's, but with another best validation
  std::function<bool()> is_enough = nullptr;  // if any rank says so, all stop at the period's end, as interrupted
};

// Ranks meet only for a step that communicates, which is mostly a period's last. There they agree on what comes next.
// One whose data or listeners fail before then does nothing more until it gets there, and all then leave with its
// error. They meet as often in a validation, and leave it to the next job if they are to stop.
class TrainingLoop {
 public:
  struct Parts {
    const TrainingPlan& plan;
    StepQueue& steps;
    Feed train;                        // from the first iteration to run
    std::span<const Feed> validation;  // for each set
    const Listeners& listeners;
  };

  TrainingLoop(Communicator& communicator, const Parts& parts, const TrainingHooks& hooks = {});

  // Collective. Tells the listeners of everything but the end, and writes every checkpoint but the last.
  EndReport run();

 private:
  using Request = Agreement::Request;

  void run_period(Range period);
  void end_period();
  void submit(std::int64_t iteration);
  void report_oldest();
  void add_sync_figures(IterationReport& report, const StepResult& result, Range period);
  void check_finite(const IterationReport& report, const StepResult& result);
  void drain();
  void check_files();
  std::optional<ValidationReport> validate();
  bool score_set(std::size_t set, ValidationReport& report);
  bool agree_to_leave_validation();
  void save(bool is_best);
  void stop();

  Request own_request(Range period);
  void agree(Request own = Request::go_on);

  template <class Work>
  void unless_failed(Work work);

  template <class Call>
  void tell_listeners(Call call);

  const RunSpec& spec_;
  Communicator& communicator_;
  Parts parts_;
  TrainingHooks hooks_;
  StepQueue& steps_;
  StepPlan step_plan_;
  ValidationScores scores_;
  std::array<io::LoadSeconds, Exchange::kMostStepsInFlight> loads_{};  // by iteration, until it is reported

  std::array<NamedLoss, ops::kMostLosses> losses_{};  // of the last period that was reported
  io::Progress progress_;
  Request agreed_ = Request::go_on;  // for the current period's end
  const char* stop_reason_ = nullptr;
  std::exception_ptr failure_;
  bool has_lacked_metric_ = false;
  std::int64_t diverged_at_ = 0;
  std::int64_t skipped_in_a_row_ = 0;
  double hand_back_seconds_ = 0;
  double period_compute_ = 0;       // so far
  double last_period_compute_ = 0;  // of the last that was reported whole
  double lead_over_slowest_ = 0;    // in that period
  std::int64_t reported_;
  EndReport end_;
};

}  // namespace tutti
