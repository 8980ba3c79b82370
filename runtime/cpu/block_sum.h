#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "runtime/cpu/vectorize.h"

namespace tutti::cpu {

// Sums several long arrays, in order, a cache-sized block at a time. For use inside vectorized().
template <class T>
class BlockSum {
 public:
  static constexpr std::int64_t kBlock = 512;

  // body(index, sum) for each index in [begin, end). It may overwrite any term at that index.
  template <class Body>
  static void for_each(std::span<const std::byte* const> terms, std::int64_t begin, std::int64_t end, Body body) {
    const auto term = [&](std::size_t index) { return reinterpret_cast<const T*>(terms[index]); };
    const T* last = term(terms.size() - 1);
    if (terms.size() == 1) return for_lanes(begin, end, [&](std::int64_t i) { body(i, last[i]); });

    std::array<T, kBlock> buffer;
    T* partial = buffer.data();
    for (std::int64_t start = begin; start < end; start += kBlock) {
      const std::int64_t count = std::min(kBlock, end - start);
      const T* before = term(0) + start;
      for (std::size_t index = 1; index + 1 < terms.size(); ++index) {
        const T* next = term(index) + start;
        for_lanes(0, count, [&](std::int64_t i) { partial[i] = before[i] + next[i]; });
        before = partial;
      }
      for_lanes(0, count, [&](std::int64_t i) { body(start + i, before[i] + last[start + i]); });
    }
  }
};

}  // namespace tutti::cpu
