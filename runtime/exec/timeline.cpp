#include "runtime/exec/timeline.h"

namespace tutti {

Timeline::Timeline(Device& device, std::size_t most_marks) : marks_(most_marks) {
  for (Mark& mark : marks_) mark.event = device.make_event();
}

void Timeline::mark(Phase phase) {
  Mark& mark = marks_.at(count_++);
  mark.phase = phase;
  mark.event->record(Queue::compute);
}

PhaseSeconds Timeline::read(const Event& start) const {
  last().wait();
  PhaseSeconds seconds;
  for (std::size_t i = 0; i < count_; ++i) {
    seconds[marks_[i].phase] += marks_[i].event->seconds_since(i == 0 ? start : *marks_[i - 1].event);
  }
  return seconds;
}

}  // namespace tutti
