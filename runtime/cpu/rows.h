#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/cpu/vectorize.h"

// What the kernels for tables and sequences share.
namespace tutti::cpu {

// How many rows ahead a kernel asks for memory. A large table is in no cache, and its rows come in no order.
inline constexpr std::int64_t kRowsAhead = 8;

// The hardware follows a longer row by itself.
template <class T>
void prefetch_row(const T* row, std::int64_t width) {
  constexpr std::int64_t kLine = 64 / sizeof(T);
  for (std::int64_t at = 0; at < std::min(width, 8 * kLine); at += kLine) __builtin_prefetch(row + at);
}

inline bool is_real(const std::int32_t* mask, std::int64_t step) { return mask == nullptr || mask[step] != 0; }

// Each real step's part in a sample's mean.
template <class T>
T step_weight(const std::int32_t* mask, std::int64_t sample, std::int64_t steps) {
  const std::int64_t real =
      mask == nullptr ? steps : steps - std::count(mask + sample * steps, mask + (sample + 1) * steps, 0);
  return real == 0 ? 0 : 1 / static_cast<T>(real);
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
