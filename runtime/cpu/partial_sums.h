#pragma once

#include "runtime/cpu/threads.h"

namespace tutti::cpu {

// Adds `parts` arrays of `count` values, which lie `stride` apart, into the first: in their order, and in parallel over
// the values, since with a large team that is as much work as a part.
template <class T>
void add_up_parts(T* first, std::int64_t count, std::int64_t stride, int parts) {
  if (parts == 1) return;
  constexpr std::int64_t kLine = 64 / sizeof(T);
  parallel_ranges(count, round_up(kValuesPerThread / parts + 1, kLine), [=](Range range, int /*part*/) {
    vectorized([=](auto) {
      for (int part = 1; part < parts; ++part) {
        for_lanes(range.begin, range.end, [=](std::int64_t i) { first[i] += first[part * stride + i]; });
      }
    });
  });
}

}  // namespace tutti::cpu
