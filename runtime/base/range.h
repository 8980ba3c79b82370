#pragma once

#include <algorithm>
#include <cstdint>

namespace tutti {

struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] constexpr std::int64_t size() const { return end - begin; }
};

template <class T>
constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

// The index-th of `parts` contiguous shares of [0, count). The first count % parts shares hold one more.
constexpr Range share_of(std::int64_t count, std::int64_t index, std::int64_t parts) {
  const auto start = [=](std::int64_t i) { return i * (count / parts) + std::min(i, count % parts); };
  return {start(index), start(index + 1)};
}

// Like share_of, with every cut at a multiple of `block`.
constexpr Range blocked_share_of(std::int64_t count, std::int64_t block, std::int64_t index, std::int64_t parts) {
  const Range blocks = share_of(ceil_div(count, block), index, parts);
  return {std::min(blocks.begin * block, count), std::min(blocks.end * block, count)};
}

// body(piece) for consecutive pieces of `length`, the last of which may be shorter.
template <class Body>
constexpr void for_each_piece(Range whole, std::int64_t length, Body body) {
  for (std::int64_t first = whole.begin; first < whole.end; first += length) {
    body(Range{first, std::min(first + length, whole.end)});
  }
}

}  // namespace tutti
