#include "trainer/diagnostics/profile/tracer.h"

#include <algorithm>

namespace tutti {

TraceSize size_trace(std::int64_t wanted_iterations, std::size_t kernels, std::size_t collectives, int rank, int ranks,
                     std::size_t most_slices) {
  // An iteration has a slice of its own, two waits, three passes, and perhaps a validation and a checkpoint. Each
  // collective adds itself and two waits, and cuts a pass up to three times.
  const std::size_t brief = 8 + 6 * collectives;
  const std::size_t each = most_slices / 2 / ranks;
  const std::size_t iterations = std::clamp<std::size_t>(each / 2 / brief, 1, wanted_iterations);
  const std::size_t own = each + (rank == 0 ? most_slices / 2 : 0);
  const std::size_t spans = std::max(own / 4, iterations * (2 + collectives));
  const std::size_t left = own - std::min(own, spans + iterations * brief);
  const std::size_t detailed = std::min(iterations, left / std::max<std::size_t>(kernels, 1));
  return {static_cast<std::int64_t>(iterations), static_cast<std::int64_t>(detailed),
          iterations * brief + detailed * kernels, spans};
}

Tracer::Tracer(const OpProfiler& profiler, std::int64_t done, std::int64_t skipped, TraceSize size)
    : profiler_(profiler), size_(size), traced_{skipped, skipped}, threads_(size.spans) {
  slices_.reserve(size.slices);
  if (skipped == done) threads_.open();
}

bool Tracer::is_traced(std::int64_t iteration) const {
  return iteration > traced_.begin && iteration <= traced_.begin + size_.iterations;
}

// Passes and waits that follow their like become one slice.
void Tracer::add(const Slice& slice) {
  if (slice.end <= slice.begin && slice.kind != Slice::Kind::op && slice.kind != Slice::Kind::collective) return;
  const bool merges = slice.kind == Slice::Kind::pass || slice.kind == Slice::Kind::collective_wait;
  if (merges && !slices_.empty() && slices_.back().kind == slice.kind && slices_.back().index == slice.index) {
    slices_.back().end = slice.end;
  } else if (slices_.size() < size_.slices) {
    slices_.push_back(slice);
  }
}

void Tracer::on_iteration(const IterationReport& report) {
  if (report.iteration == traced_.begin) threads_.open();
  if (!is_traced(report.iteration) || profiler_.laps().empty()) return;
  traced_.end = report.iteration;
  const double start = profiler_.start_of_laps();
  double length = 0;
  double waited = 0;
  for (const OpTimer::Lap& lap : profiler_.laps()) {
    length = std::max(length, lap.end);
    if (lap.label >= OpTimer::kJoining) waited += lap.end - lap.begin;
  }
  const double begin = std::min(start, std::max(last_end_, start + length - report.timing.iteration));
  last_end_ = start + length;
  add({Slice::Kind::iteration, report.iteration, begin, last_end_});

  // Before its program, a step waits for its batch and then for the other ranks.
  const double has_batch = std::max(begin, start - std::max(0.0, report.timing.sync - waited));
  add({Slice::Kind::data_wait, report.iteration, std::max(begin, has_batch - report.timing.etl), has_batch});
  add({Slice::Kind::rank_wait, report.iteration, has_batch, start});
  add_laps(report.iteration, start);
  if (!is_traced(report.iteration + 1)) threads_.close();
}

void Tracer::add_laps(std::int64_t iteration, double start) {
  const bool is_detailed = iteration > traced_.begin + size_.iterations - size_.detailed;
  for (const OpTimer::Lap& lap : profiler_.laps()) {
    Slice slice{Slice::Kind::collective_wait, iteration, start + lap.begin, start + lap.end};
    if (lap.label < OpTimer::kJoining) {
      const std::size_t row = profiler_.row_of(lap);
      const Pass pass = profiler_.profile().ops[row].pass;
      slice.kind = pass == Pass::sync ? Slice::Kind::collective : (is_detailed ? Slice::Kind::op : Slice::Kind::pass);
      slice.index = slice.kind == Slice::Kind::pass ? static_cast<std::int64_t>(pass) : static_cast<std::int64_t>(row);
    }
    add(slice);
  }
}

void Tracer::on_validation(const ValidationReport& report) {
  if (!is_traced(report.iteration)) return;
  const double begin = last_end_;
  last_end_ = steady_seconds();
  add({Slice::Kind::validation, report.iteration, begin, last_end_});
}

void Tracer::on_checkpoint(const CheckpointReport& report) {
  if (!is_traced(report.iteration)) return;
  const double now = steady_seconds();
  add({Slice::Kind::checkpoint, report.iteration, std::max(last_end_, now - report.pause_seconds), now});
  last_end_ = now;
}

}  // namespace tutti
