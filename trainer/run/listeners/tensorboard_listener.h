#pragma once

#include "io/formats/tensorboard/event_file.h"
#include "io/samples/batch_order.h"
#include "runtime/base/stopwatch.h"
#include "trainer/run/listeners/cadence.h"
#include "trainer/run/listeners/listener.h"

namespace tutti {

// Rank 0's scalars for TensorBoard.
class TensorBoardListener : public Listener {
 public:
  // Iterations between points.
  struct Periods {
    Cadence loss;  // if it thins out, so do the other points
    std::int64_t speed = 1;
  };

  TensorBoardListener(const std::filesystem::path& folder, const io::BatchOrder& order, std::int64_t resumed_from,
                      Periods periods)
      : file_(folder, resumed_from + 1),
        order_(order),
        periods_(periods),
        iteration_(resumed_from),
        loss_written_(resumed_from),
        norms_written_(resumed_from),
        speed_written_(resumed_from) {}

  void on_iteration(const IterationReport& report) override;
  void on_validation(const ValidationReport& report) override;
  void flush() override { file_.sync(); }
  void on_end(const EndReport& report) override;

 private:
  void write_losses(std::int64_t step, std::string_view split, std::span<const NamedLoss> losses);
  void write_speed();

  EventFile file_;
  io::BatchOrder order_;
  Periods periods_;
  std::int64_t iteration_;
  std::int64_t loss_written_;
  std::int64_t norms_written_;
  std::int64_t speed_written_;
  Timing timing_;  // since speed_written_
  Stopwatch since_flush_;
};

}  // namespace tutti
