#include "runtime/cpu/threads.h"

#include <omp.h>

#include <atomic>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/cpu/borrowed_threads.h"
#include "runtime/cpu/rehearsal.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace tutti::cpu {
namespace {

thread_local std::optional<std::fenv_t> found_mode;
thread_local bool has_team = false;

// What is left of one thread's part.
struct alignas(128) Backlog {
  Range left;
};
thread_local std::vector<Backlog> team_backlogs;

}  // namespace

void start_threads(int count) {
  omp_set_dynamic(0);
  omp_set_num_threads(count);
  has_team = true;
  if (found_mode) std::fesetenv(&*found_mode);  // for new threads to inherit
#pragma omp parallel
  {
    if (!found_mode) std::fegetenv(&found_mode.emplace());
    std::fesetenv(FE_DFL_ENV);
#ifdef __x86_64__
    constexpr unsigned kFlushResultsAndInputs = 0x8040;
    _mm_setcsr(_mm_getcsr() | kFlushResultsAndInputs);
#endif
  }
}

BorrowedThreads::BorrowedThreads() : count_(omp_get_max_threads()), dynamic_(omp_get_dynamic()) {
  std::fegetenv(&mode_);
  found_mode = mode_;
  std::fesetenv(FE_DFL_ENV);
}

BorrowedThreads::~BorrowedThreads() {
#pragma omp parallel if (std::exchange(has_team, false))
  {
    const std::fenv_t mode = std::exchange(found_mode, std::nullopt).value_or(mode_);
    std::fesetenv(&mode);
  }
  omp_set_dynamic(dynamic_);
  omp_set_num_threads(count_);
}

BorrowedThreads::OwnersTurn::OwnersTurn(const BorrowedThreads& threads) : count_(omp_get_max_threads()) {
  std::fegetenv(&mode_);
  std::fesetenv(&threads.mode_);
}

BorrowedThreads::OwnersTurn::~OwnersTurn() {
  std::fesetenv(&mode_);
  omp_set_num_threads(count_);
}

int thread_count() {
  const Rehearsal* rehearsal = Rehearsal::current();
  return rehearsal == nullptr ? omp_get_max_threads() : rehearsal->threads();
}

void detail::run_parts(int parts, double largest, void (*call)(const void* body, int part), const void* body) {
  if (parts == 1) return call(body, 0);
  if (Rehearsal* rehearsal = Rehearsal::current()) return rehearsal->run_parts(parts, largest, call, body);
    // Always the whole team: libgomp ends and restarts threads when its size changes.
#pragma omp parallel for schedule(static, 1)
  for (int part = 0; part < parts; ++part) call(body, part);
}

void detail::run_pieces(std::int64_t count, std::int64_t grain, std::int64_t piece,
                        void (*call)(const void* body, Range range, int thread), const void* body) {
  // Looking at a backlog is a cache miss, too dear to spend on every thread of a large team.
  constexpr int kMostHelped = 3;
  const int parts = parts_for(count, grain);
  if (parts == 1) return for_each_piece({0, count}, piece, [=](Range range) { call(body, range, 0); });
  team_backlogs.resize(thread_count());
  Backlog* backlogs = team_backlogs.data();
  for (int part = 0; part < parts; ++part) backlogs[part].left = blocked_share_of(count, grain, part, parts);
  parallel_ranges(count, grain, [=](Range /*own*/, int thread) {
    for (int step = 0; step < std::min(parts, 1 + kMostHelped); ++step) {
      Range& left = backlogs[(thread + step) % parts].left;
      const auto take = [&] { return std::atomic_ref(left.begin).fetch_add(piece, std::memory_order_relaxed); };
      for (std::int64_t first = take(); first < left.end; first = take()) {
        call(body, {first, std::min(first + piece, left.end)}, thread);
      }
    }
  });
}

}  // namespace tutti::cpu
