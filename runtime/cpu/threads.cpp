#include "runtime/cpu/threads.h"

#include <omp.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace tutti::cpu {

void start_threads(int count) {
  omp_set_dynamic(0);
  omp_set_num_threads(count);
#ifdef __x86_64__
#pragma omp parallel
  {
    constexpr unsigned kFlushResultsAndInputs = 0x8040;
    _mm_setcsr(_mm_getcsr() | kFlushResultsAndInputs);
  }
#endif
}

int thread_count() { return omp_get_max_threads(); }

void detail::run_parts(int parts, void (*call)(const void* body, int part), const void* body) {
  if (parts == 1) return call(body, 0);
    // Always the whole team: libgomp ends and restarts threads when its size changes.
#pragma omp parallel for schedule(static, 1)
  for (int part = 0; part < parts; ++part) call(body, part);
}

}  // namespace tutti::cpu
