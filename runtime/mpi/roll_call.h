#pragma once

#include <optional>
#include <thread>
#include <vector>

#include "runtime/mpi/mailbox.h"
#include "runtime/mpi/progress_meter.h"
#include "runtime/mpi/ticker.h"
#include "runtime/mpi/watchdog.h"

namespace tutti {

// Finds out who keeps a job waiting, on a thread that sleeps nearly all the time.
//
// Each rank sends a heartbeat to a few witnesses spread over the job. A rank whose wait passes the timeout calls the
// roll: all that still run answer for themselves and for those they witness, so even a frozen rank's last phase is
// known. The caller then ends the job with one message, unless the missing ranks are only slow. Of several callers,
// the lowest rank goes on.
//
// Needs MPI_THREAD_MULTIPLE. Making and destroying it are collective.
class RollCall {
 public:
  explicit RollCall(Watchdog& watchdog);

 private:
  Pause tick();
  void update_own_status();
  void read(const Letter& letter);
  void remember(const RankStatus& status);
  void send(int to, Letter::Kind kind, std::int64_t call = 0);
  [[nodiscard]] bool should_call() const;
  void call();
  void conclude();

  Watchdog& watchdog_;
  Mailbox mailbox_;
  std::vector<Attendance> ranks_;
  RankStatus& own_;  // in ranks_
  AwakeClock clock_;
  WaitTimer timer_;
  ProgressMeter meter_;
  double now_ = 0;
  std::int64_t calls_ = 0;
  std::optional<double> calling_until_;
  double no_call_before_ = 0;
  std::jthread thread_;  // last, since it uses all the above
};

}  // namespace tutti
