#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/device/range_marker.h"

namespace tutti {

// Events around each op in runs of a program. They are read once they have passed, so that a device is never stalled.
// Only the constructor allocates.
class OpTimer {
 public:
  // The labels of stretches in which the compute queue stands still: while a collective is launched, and until those in
  // flight have ended.
  static constexpr std::size_t kLaunching = std::numeric_limits<std::size_t>::max();
  static constexpr std::size_t kJoining = kLaunching - 1;

  // In seconds from its run's start. Those of the compute queue follow each other without a gap. On the host, a
  // collective's lap is that of its launch, since an event on its queue would wait for transfers in the background.
  struct Lap {
    std::size_t label;
    double begin, end;
  };

  // `names` has one for each label. Beyond `most_unread` runs, the oldest is forgotten.
  OpTimer(Device& device, std::vector<std::string> names, std::size_t most_kernels, std::size_t most_collectives,
          std::size_t most_unread);

  // From now on, each kernel is launched through `watch`.
  using Watch = std::function<void(std::size_t label, const std::function<void()>& launch)>;
  void watch_kernels(Watch watch) { watch_ = std::move(watch); }

  void begin_run();
  void time(std::size_t label, Queue queue, const std::function<void()>& launch);

  void end_join() { end_compute_lap(kJoining); }

  [[nodiscard]] std::size_t unread() const { return begun_ - read_; }

  // Waits for the oldest unread run. The result holds until the next call.
  std::span<const Lap> read();

  // When the run that was read last started on the device, by steady_seconds().
  double start_of_read_run();

 private:
  struct Marks {
    std::size_t label, begin, end;  // the last two are events
  };

  struct Run {
    std::vector<std::unique_ptr<Event>> events;
    std::vector<Marks> marks;
    std::size_t used = 0;
    std::size_t last_on_compute = 0;
  };

  Run& current() { return runs_[(begun_ - 1) % runs_.size()]; }
  std::size_t record(Queue queue);
  void end_compute_lap(std::size_t label);

  bool is_host_;
  RangeMarker* marker_;
  Watch watch_;
  std::vector<std::string> names_;
  std::vector<Run> runs_;
  std::unique_ptr<Event> now_;
  std::vector<double> event_seconds_;
  std::vector<Lap> laps_;
  std::size_t begun_ = 0;
  std::size_t read_ = 0;
};

}  // namespace tutti
