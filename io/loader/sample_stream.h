#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "io/loader/field_reader.h"
#include "io/loader/lane_order.h"
#include "io/samples/draws.h"

namespace tutti::io {

class PieceCache;

// How much of the files each thread may have in hand.
struct ReaderSize {
  int threads = 1;
  std::int64_t most_rows = 1;  // of one read
};

struct StreamPlan {
  BatchOrder order;
  std::optional<LaneOrder> lanes;  // if it replaces the order's own
  const Draws* draws;
  std::vector<const Field*> fields;
  std::vector<std::int64_t> blocks;  // as Source::blocks gives them
  ReaderSize readers;
  std::int64_t window_batches = 1;                                          // the most that are loaded together
  std::int64_t held_batches = 1;                                            // at least as many
  std::shared_ptr<PieceCache> cache = nullptr;                              // if the samples are cut from regions
  std::size_t most_rows_in_hand = std::numeric_limits<std::size_t>::max();  // of a thread, and within a block
};

// Loads this rank's samples a window of batches at a time, in a fixed number of slots. Threads read the window's rows
// block by block, in file order, and the next window takes over the slots as batches give them back.
class SampleStream {
 public:
  // The memory of a slot, beyond its sample.
  static constexpr std::size_t kIndexBytes = 64;

  struct Held {
    std::int64_t draw;
    std::int64_t slot;
  };

  explicit SampleStream(StreamPlan plan);
  ~SampleStream();
  SampleStream(const SampleStream&) = delete;
  SampleStream& operator=(const SampleStream&) = delete;

  // Waits for this rank's share of a batch, or throws what loading its window threw. Any batch may follow any other,
  // but only the next one is loaded ahead.
  std::span<const Held> acquire(std::int64_t batch);

  // Gives back that share, and what the threads have spent since the last call.
  LoadCost release();

  // Of the plan's field with this index.
  [[nodiscard]] const std::byte* slots(std::size_t field) const { return memory_[field].data(); }

 private:
  struct Window {
    Range batches;
    bool listed = false;
    std::vector<Held> samples;    // in the order of use
    std::vector<WantedRow> rows;  // ascending. Until a thread takes a row, its slot is its index in `samples`
    std::size_t taken = 0;
    std::size_t loaded = 0;
    std::size_t used = 0;
    std::exception_ptr error;  // of the earliest row that failed
    std::size_t error_at = 0;
  };
  // A thread's own.
  struct Readers {
    std::deque<FieldReader> fields;
    std::vector<Patch> patches;  // of the rows in hand
  };
  using Lock = std::unique_lock<std::mutex>;

  void restart(Lock& lock, std::int64_t batch);
  void stop();
  void work(Readers& readers);
  bool list_next_window(Lock& lock);
  bool load_next_block(Lock& lock, Readers& readers);
  [[nodiscard]] Range batches_from(std::int64_t batch) const;
  Window& window(std::int64_t number) { return windows_.at(number % 2); }

  StreamPlan plan_;
  std::vector<Scratch> memory_;
  std::deque<Readers> readers_;
  bool has_patches_ = false;

  std::mutex mutex_;
  std::condition_variable work_waiting_;
  std::condition_variable work_done_;
  std::array<Window, 2> windows_;
  std::vector<std::int64_t> free_slots_;
  std::size_t slot_count_;
  std::size_t slots_awaited_ = 0;
  std::int64_t in_use_ = 0;       // the number of the window that batches come from
  std::int64_t begun_ = 0;        // windows whose listing has begun
  std::int64_t next_batch_ = -1;  // to be acquired; none before the first, and while restarting
  std::int64_t next_listed_ = 0;
  int busy_ = 0;
  bool listing_ = false;
  bool stopping_ = false;
  LoadCost cost_;
  std::vector<std::thread> threads_;
};

}  // namespace tutti::io
