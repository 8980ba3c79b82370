#pragma once

#include <array>
#include <vector>

#include "io/loader/batch.h"
#include "runtime/comm/transport.h"
#include "runtime/ops/loss_scale.h"
#include "trainer/run/replica.h"
#include "trainer/run/timing.h"

namespace tutti {

// What the host waited for before a step. It counts only as far as the device stood idle meanwhile.
struct HostWaits {
  double batch = 0;
  double other_ranks = 0;
};

using EachLoss = std::array<ops::LossTotals, ops::kMostLosses>;

struct StepResult {
  ops::LossTotals step;
  ops::LossTotals period;
  EachLoss step_losses, period_losses;
  std::array<double, 2> norms{};  // as in Exchange
  std::array<double, 2> drift{};
  ops::LossScale loss_scale;
  Timing timing;
  std::int64_t sent_bytes = 0;  // through the transport
};

// The steps that a replica has been given and whose results have not been read. A GPU is kept a few steps ahead, with
// their batches copied in while it computes, so that neither the host's work nor reading a result stalls it. On the
// host, a step has ended when submit() returns.
class StepQueue {
 public:
  StepQueue(Replica& replica, Device& device, const Transport* transport = nullptr);
  ~StepQueue();
  StepQueue(const StepQueue&) = delete;
  StepQueue& operator=(const StepQueue&) = delete;

  Replica& replica() { return replica_; }
  [[nodiscard]] bool empty() const { return finished_ == submitted_; }
  [[nodiscard]] bool full() const { return submitted_ - finished_ + 1 == slots_.size(); }

  // Needs room. The batch lies in pinned memory, and may be refilled when this returns.
  void submit(Stage stage, const ops::StepControl& control, const io::Batch& batch, HostWaits waits);

  // Waits for the oldest step.
  StepResult finish();

  // Puts the batch of the step that finished last back in place.
  void restore_last_batch();

  // Needs an empty queue. The next step's time counts from now.
  void restart_clock();

 private:
  struct Slot {
    Timeline timeline;
    DeviceMemory staging;  // null on the host
    DeviceMemory pinned;   // the control on its way in, and the totals on their way out
    HostWaits waits;
    Traffic traffic;
  };

  [[nodiscard]] Traffic traffic() const { return transport_ != nullptr ? transport_->traffic() : Traffic{}; }
  void send_batch(Slot& slot, const ops::StepControl& control, const io::Batch& batch);

  Replica& replica_;
  Device& device_;
  const Transport* transport_;
  std::unique_ptr<Event> uploaded_;
  std::vector<Slot>
      slots_;  // one more than the steps in flight: a step's time counts from the last mark of the one before
  std::size_t submitted_ = 1;
  std::size_t finished_ = 1;
};

}  // namespace tutti
