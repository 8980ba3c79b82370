#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/cpu/vectorize.h"
#include "runtime/math/step_mask.h"

// What the kernels for tables and sequences share.
namespace tutti::cpu {

using math::is_real;
using math::step_weight;

// How many rows ahead a kernel asks for memory. A large table is in no cache, and its rows come in no order.
inline constexpr std::int64_t kRowsAhead = 8;

// The hardware follows a longer row by itself.
template <class T>
void prefetch_row(const T* row, std::int64_t width) {
  constexpr std::int64_t kLine = 64 / sizeof(T);
  for (std::int64_t at = 0; at < std::min(width, 8 * kLine); at += kLine) __builtin_prefetch(row + at);
  asm volatile("");  // or GCC finds that a caller which only prefetches has no effect, and drops the call
}

// y [width] = the mean of row_at(step) over a sample's real steps, which count through the batch.
template <class T, class RowAt>
void mean_of_rows(T* y, std::int64_t width, const std::int32_t* mask, std::int64_t sample, std::int64_t steps,
                  RowAt row_at) {
  std::fill_n(y, width, T(0));
  for (std::int64_t step = sample * steps; step < (sample + 1) * steps; ++step) {
    const T* row = row_at(step);
    if (is_real(mask, step)) for_lanes(0, width, [=](std::int64_t j) { y[j] += row[j]; });
  }
  for_lanes(0, width, [=, weight = step_weight<T>(mask, sample, steps)](std::int64_t j) { y[j] *= weight; });
}

}  // namespace tutti::cpu
