#include "runtime/cpu/threads.h"

#include <omp.h>

#include <optional>
#include <utility>

#include "runtime/cpu/borrowed_threads.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace tutti::cpu {
namespace {

thread_local std::optional<std::fenv_t> found_mode;
thread_local bool has_team = false;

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

int thread_count() { return omp_get_max_threads(); }

void detail::run_parts(int parts, void (*call)(const void* body, int part), const void* body) {
  if (parts == 1) return call(body, 0);
    // Always the whole team: libgomp ends and restarts threads when its size changes.
#pragma omp parallel for schedule(static, 1)
  for (int part = 0; part < parts; ++part) call(body, part);
}

}  // namespace tutti::cpu
