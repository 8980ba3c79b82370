#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "runtime/base/range.h"
#include "runtime/math/random.h"

namespace tutti::io {

// Where a random permutation of `count` numbers, chosen by `key`, takes one of them.
// A Feistel network permutes the numbers of 2 * half bits; walking along its cycle until it is back below `count`
// permutes those. Narrow halves mix poorly, hence the least width.
inline std::int64_t permute(std::int64_t number, std::int64_t count, std::uint64_t key) {
  constexpr std::uint64_t kRounds = 6;
  if (count == 1) return 0;
  const auto limit = static_cast<std::uint64_t>(count);
  const auto half = std::max(4U, ceil_div(static_cast<unsigned>(std::bit_width(limit - 1)), 2U));
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  auto index = static_cast<std::uint64_t>(number);
  do {
    for (std::uint64_t round = 0; round < kRounds; ++round) {
      const std::uint64_t low = index & mask;
      index = low << half | (((index >> half) ^ math::random64(key, low * kRounds + round)) & mask);
    }
  } while (index >= limit);
  return static_cast<std::int64_t>(index);
}

}  // namespace tutti::io
