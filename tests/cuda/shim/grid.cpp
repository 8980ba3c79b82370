#include "tests/cuda/shim/grid.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "tests/cuda/shim/fiber.h"

#ifdef TUTTI_SANITIZE
#include <sanitizer/asan_interface.h>
#endif

namespace tutti::cuda {

// What the kernels declare as `extern __shared__`.
alignas(16) unsigned char block_memory[48 << 10];  // NOLINT(modernize-avoid-c-arrays, misc-use-internal-linkage)

}  // namespace tutti::cuda

namespace tutti::shim {

Extent threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr std::size_t kWarpSize = 32;

Extent unravel(std::size_t index, const Extent& extent) {
  return {static_cast<unsigned>(index % extent.x), static_cast<unsigned>(index / extent.x % extent.y),
          static_cast<unsigned>(index / extent.x / extent.y)};
}

// NaN in every floating-point type, and under AddressSanitizer nothing beyond it.
void reset_shared_memory(std::size_t bytes) {
#ifdef TUTTI_SANITIZE
  __asan_poison_memory_region(cuda::block_memory, sizeof cuda::block_memory);
  __asan_unpoison_memory_region(cuda::block_memory, bytes);
#endif
  std::memset(cuda::block_memory, 0xff, bytes);
}

enum class State : std::uint8_t { ready, at_barrier, at_shuffle, ended };

struct Thread {
  Extent index;
  int lane = 0;
  State state = State::ready;
  Fiber* fiber = nullptr;  // from when it first blocks
  SourceLine barrier{};
  std::uint64_t bits = 0;
  int source_lane = 0;
};

// A fiber runs one thread after another until one blocks, and that thread keeps it. So a kernel that never blocks
// needs only one fiber, and one switch a warp.
class Scheduler {  // NOLINT(bugprone-random-generator-seed): orders must repeat
 public:
  static Scheduler& instance() {
    static Scheduler scheduler;
    return scheduler;
  }

  void seed(std::uint64_t seed) {
    const std::scoped_lock lock(mutex_);
    random_.seed(seed + 1);
  }

  void run(const Grid& grid, const std::function<void()>& body) {
    const std::scoped_lock lock(mutex_);
    body_ = &body;
    gridDim = grid.blocks;
    blockDim = grid.threads;
    threads_.assign(grid.threads.count(), {});
    for (std::size_t i = 0; i < threads_.size(); ++i) {
      threads_[i].index = unravel(i, blockDim);
      threads_[i].lane = static_cast<int>(i % kWarpSize);
    }
    lanes_ = random_order(kWarpSize);
    for (const std::size_t block : random_order(grid.blocks.count())) {
      blockIdx = unravel(block, gridDim);
      reset_shared_memory(grid.shared_bytes);
      run_block();
    }
  }

  Thread& current() { return *current_; }

  void block(State state) {
    Thread& thread = *current_;
    thread.state = state;
    thread.fiber = running_;
    running_->suspend();
  }

 private:
  std::vector<std::size_t> random_order(std::size_t count) {
    std::vector<std::size_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random_);
    return order;
  }

  void run_block() {
    for (Thread& thread : threads_) thread.state = State::ready;
    do {
      for (const std::size_t warp : random_order((threads_.size() + kWarpSize - 1) / kWarpSize)) {
        warp_ = std::span(threads_).subspan(warp * kWarpSize, std::min(kWarpSize, threads_.size() - warp * kWarpSize));
        do {
          run_lanes();
        } while (complete_shuffle());
      }
    } while (complete_barrier());
  }

  // Null when each lane has had its turn.
  Thread* next_lane() {
    for (; turn_ < kWarpSize; ++turn_) {
      if (lanes_[turn_] < warp_.size() && warp_[lanes_[turn_]].state == State::ready) return &warp_[lanes_[turn_]];
    }
    return nullptr;
  }

  void enter(Thread& thread) {
    current_ = &thread;
    threadIdx = thread.index;
  }

  void run_lanes() {
    turn_ = 0;
    while (Thread* thread = next_lane()) {
      running_ = thread->fiber != nullptr ? thread->fiber : take_idle_fiber();
      enter(*thread);
      running_->resume();
    }
  }

  Fiber* take_idle_fiber() {
    if (idle_.empty()) return fibers_.emplace_back(std::make_unique<Fiber>([] { instance().work(); })).get();
    Fiber* fiber = idle_.back();
    idle_.pop_back();
    return fiber;
  }

  [[noreturn]] void work() {
    for (;;) {
      (*body_)();
      current_->state = State::ended;
      current_->fiber = nullptr;
      if (Thread* next = next_lane(); next != nullptr && next->fiber == nullptr) {
        enter(*next);
      } else {
        idle_.push_back(running_);
        running_->suspend();
      }
    }
  }

  bool complete_shuffle() {
    const auto waiting = static_cast<std::size_t>(std::ranges::count(warp_, State::at_shuffle, &Thread::state));
    if (waiting == 0) return false;
    const bool masks_are_full = std::ranges::none_of(warp_, [](const Thread& lane) { return lane.source_lane < 0; });
    if (waiting < kWarpSize || !masks_are_full) abandon("only part of a warp takes part in a shuffle");
    std::array<std::uint64_t, kWarpSize> brought{};
    std::ranges::transform(warp_, brought.begin(), &Thread::bits);
    for (Thread& lane : warp_) {
      lane.bits = brought[lane.source_lane];
      lane.state = State::ready;
    }
    return true;
  }

  bool complete_barrier() {
    const auto first = std::ranges::find(threads_, State::at_barrier, &Thread::state);
    if (first == threads_.end()) return false;
    const SourceLine barrier = first->barrier;
    for (Thread& thread : threads_) {
      if (thread.state != State::at_barrier || thread.barrier != barrier) {
        abandon("only part of a block reaches the barrier at " + (barrier.file + (":" + std::to_string(barrier.line))));
      }
      thread.state = State::ready;
    }
    return true;
  }

  [[noreturn]] void abandon(const std::string& reason) {
    idle_.clear();
    fibers_.clear();
    throw std::logic_error(reason);
  }

  std::mutex mutex_;
  std::minstd_rand random_;
  std::vector<std::unique_ptr<Fiber>> fibers_;
  std::vector<Fiber*> idle_;
  Fiber* running_ = nullptr;

  const std::function<void()>* body_ = nullptr;
  std::vector<Thread> threads_;
  std::span<Thread> warp_;
  std::vector<std::size_t> lanes_;  // in the order of their turns
  std::size_t turn_ = 0;
  Thread* current_ = nullptr;
};

}  // namespace

bool Grid::is_valid() const {
  return blocks.count() > 0 && blocks.x <= 0x7fffffffU && blocks.y <= 65535 && blocks.z <= 65535 &&
         threads.count() > 0 && threads.count() <= 1024 && threads.z <= 64 && shared_bytes <= sizeof cuda::block_memory;
}

void enqueue(const CUstream_st& stream, const Grid& grid, std::function<void()> thread) {
  stream.enqueue([grid, thread = std::move(thread)] { Scheduler::instance().run(grid, thread); });
}

void seed_order(std::uint64_t seed) { Scheduler::instance().seed(seed); }

void wait_at_barrier(SourceLine barrier) {
  Scheduler& scheduler = Scheduler::instance();
  scheduler.current().barrier = barrier;
  scheduler.block(State::at_barrier);
}

int own_lane() { return Scheduler::instance().current().lane; }

std::uint64_t shuffle(unsigned mask, std::uint64_t bits, int lane) {
  Scheduler& scheduler = Scheduler::instance();
  Thread& thread = scheduler.current();
  thread.bits = bits;
  thread.source_lane = mask == 0xffffffffU ? static_cast<int>(lane % kWarpSize) : -1;
  scheduler.block(State::at_shuffle);
  return thread.bits;
}

}  // namespace tutti::shim
