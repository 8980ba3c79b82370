#pragma once

#include "runtime/base/range.h"
#include "runtime/base/span_log.h"
#include "trainer/diagnostics/profile/op_profiler.h"

namespace tutti {

// How much one rank puts into the trace.
struct TraceSize {
  std::int64_t iterations = 0;
  std::int64_t detailed = 0;  // the last ones show each op, and those before only the passes
  std::size_t slices = 0;     // of the iterations
  std::size_t spans = 0;      // of other threads
};

// Keeps the trace of all ranks to about `most_slices`, of which rank 0 gets half. All show at least one iteration, and
// the same number.
TraceSize size_trace(std::int64_t wanted_iterations, std::size_t kernels, std::size_t collectives, int rank, int ranks,
                     std::size_t most_slices = 500'000);

// What a rank's steps did for a stretch of time, by steady_seconds().
struct Slice {
  enum class Kind : std::uint8_t {
    iteration,
    validation,
    checkpoint,
    data_wait,
    rank_wait,
    collective_wait,
    pass,
    op,
    collective,
  };

  Kind kind;
  std::int64_t index;  // a Pass; for the last two kinds, a place in Profile::ops; else an iteration
  double begin, end;
};

// Records some iterations of a rank, and what its other threads do meanwhile. It comes after the profiler among the
// run's listeners.
class Tracer : public Listener {
 public:
  // The job starts after iteration `done`, and the trace after iteration `skipped`.
  Tracer(const OpProfiler& profiler, std::int64_t done, std::int64_t skipped, TraceSize size);

  void on_iteration(const IterationReport& report) override;
  void on_validation(const ValidationReport& report) override;
  void on_checkpoint(const CheckpointReport& report) override;
  void on_end(const EndReport& /*report*/) override { threads_.close(); }

  // After the end.
  [[nodiscard]] Range traced() const { return traced_; }  // counted from 0
  [[nodiscard]] const std::vector<Slice>& slices() const { return slices_; }
  [[nodiscard]] const SpanLog& threads() const { return threads_; }

 private:
  void add(const Slice& slice);
  void add_laps(std::int64_t iteration, double start);
  [[nodiscard]] bool is_traced(std::int64_t iteration) const;

  const OpProfiler& profiler_;
  TraceSize size_;
  Range traced_;
  std::vector<Slice> slices_;
  SpanLog threads_;
  double last_end_ = 0;  // of an iteration, a validation or a checkpoint
};

}  // namespace tutti
