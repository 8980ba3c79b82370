#include "runtime/exec/op_timer.h"

#include "runtime/base/span_log.h"

namespace tutti {

OpTimer::OpTimer(Device& device, std::vector<std::string> names, std::size_t most_kernels, std::size_t most_collectives,
                 std::size_t most_unread)
    : is_host_(device.traits().is_host),
      marker_(dynamic_cast<RangeMarker*>(&device)),
      names_(std::move(names)),
      runs_(most_unread),
      now_(device.make_event()),
      // A collective has a start and an end, and the compute queue may wait both in its launch and for its end.
      event_seconds_(1 + most_kernels + 4 * most_collectives) {
  laps_.reserve(event_seconds_.size());
  for (Run& run : runs_) {
    run.marks.reserve(event_seconds_.size());
    while (run.events.size() < event_seconds_.size()) run.events.push_back(device.make_event());
  }
}

std::size_t OpTimer::record(Queue queue) {
  Run& run = current();
  run.events.at(run.used)->record(queue);
  return run.used++;
}

void OpTimer::begin_run() {
  if (unread() == runs_.size()) ++read_;
  ++begun_;
  Run& run = current();
  run.marks.clear();
  run.used = 0;
  run.last_on_compute = record(Queue::compute);
}

void OpTimer::time(std::size_t label, Queue queue, const std::function<void()>& launch) {
  Run& run = current();
  const std::size_t begin = queue == Queue::compute || is_host_ ? run.last_on_compute : record(queue);
  if (marker_ != nullptr) marker_->push_range(names_[label].c_str());
  if (watch_ && queue == Queue::compute) {
    watch_(label, launch);
  } else {
    launch();
  }
  if (marker_ != nullptr) marker_->pop_range();
  end_compute_lap(queue == Queue::compute ? label : kLaunching);
  if (queue != Queue::compute) run.marks.push_back({label, begin, is_host_ ? run.last_on_compute : record(queue)});
}

void OpTimer::end_compute_lap(std::size_t label) {
  Run& run = current();
  run.marks.push_back({label, run.last_on_compute, record(Queue::compute)});
  run.last_on_compute = run.marks.back().end;
}

std::span<const OpTimer::Lap> OpTimer::read() {
  const Run& run = runs_[read_++ % runs_.size()];
  run.events[run.last_on_compute]->wait();  // a program ends by waiting for its collectives
  for (std::size_t i = 1; i < run.used; ++i) event_seconds_[i] = run.events[i]->seconds_since(*run.events[0]);
  laps_.clear();
  for (const Marks& marks : run.marks)
    laps_.push_back({marks.label, event_seconds_[marks.begin], event_seconds_[marks.end]});
  return laps_;
}

// The copy queue is idle between steps, so an event on it is reached at once, and ties the two clocks together.
double OpTimer::start_of_read_run() {
  now_->record(Queue::copy);
  now_->wait();
  const double now = steady_seconds();
  return now - now_->seconds_since(*runs_[(read_ - 1) % runs_.size()].events[0]);
}

}  // namespace tutti
