#include "runtime/cpu/rehearsal.h"

#include <omp.h>

#include <algorithm>
#include <ctime>
#include <utility>

namespace tutti::cpu {
namespace {

thread_local Rehearsal* current_rehearsal = nullptr;

// Unlike the wall clock, it stands still while another process has the core.
template <class Call>
double cpu_seconds_of(const Call& call) {
  const auto now = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  };
  const double start = now();
  call();
  return now() - start;
}

}  // namespace

Rehearsal::Rehearsal(int threads) : threads_(threads) { current_rehearsal = this; }

Rehearsal::~Rehearsal() { current_rehearsal = nullptr; }

Rehearsal* Rehearsal::current() { return current_rehearsal; }

Rehearsal::Work Rehearsal::measure(const std::function<void()>& kernel) {
  in_loops_ = {};
  own_in_loops_ = 0;
  const double own = cpu_seconds_of(kernel);
  const double serial = std::max(own - own_in_loops_, 0.0);
  return {in_loops_.all + serial, in_loops_.longest + serial};
}

void Rehearsal::run_parts(int parts, double largest, void (*call)(const void* body, int part), const void* body) {
  if (omp_get_level() > 0) {
    for (int part = 0; part < parts; ++part) call(body, part);
    return;
  }
  double seconds = 0;
  own_in_loops_ += cpu_seconds_of([&] {
#pragma omp parallel for schedule(static, 1) reduction(+ : seconds)
    for (int part = 0; part < parts; ++part) {
      Rehearsal* const earlier = std::exchange(current_rehearsal, this);
      seconds += cpu_seconds_of([&] { call(body, part); });
      current_rehearsal = earlier;
    }
  });
  in_loops_.all += seconds;
  in_loops_.longest += largest * seconds;
}

void Rehearsal::run_evenly(const std::function<void()>& call) {
  if (omp_get_level() > 0) return call();
  const double own = cpu_seconds_of(call);
  own_in_loops_ += own;
  in_loops_.all += own * omp_get_max_threads();
  in_loops_.longest += own * omp_get_max_threads() / threads();
}

}  // namespace tutti::cpu
