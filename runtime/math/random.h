#pragma once

#include <cstdint>

#include "runtime/math/portable.h"

// Random numbers as pure functions of a key and a counter: no state to save, and no dependence on who asks.
namespace tutti::math {

// What a stream is for, so that one seed gives unrelated streams.
enum class Stream : std::uint8_t { weights, shuffle, dropout, augmentation, holdout };

TUTTI_PORTABLE std::uint64_t mix64(std::uint64_t x) {  // SplitMix64's finaliser
  x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27U)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31U);
}

TUTTI_PORTABLE std::uint32_t mix32(std::uint32_t x) {  // MurmurHash3's finaliser
  x = (x ^ (x >> 16U)) * 0x85ebca6bU;
  x = (x ^ (x >> 13U)) * 0xc2b2ae35U;
  return x ^ (x >> 16U);
}

// Also serves as the key of a sub-stream.
TUTTI_PORTABLE std::uint64_t random64(std::uint64_t key, std::uint64_t counter) {
  return mix64(key + (counter + 1) * 0x9e3779b97f4a7c15U);
}

// In 32-bit arithmetic, which vectorises on every instruction set.
TUTTI_PORTABLE std::uint32_t random32(std::uint64_t key, std::uint32_t counter) {
  return mix32(mix32(counter + static_cast<std::uint32_t>(key)) ^ static_cast<std::uint32_t>(key >> 32U));
}

// In [0, 1).
TUTTI_PORTABLE double uniform(std::uint64_t key, std::uint64_t counter) {
  return static_cast<double>(random64(key, counter) >> 11U) * 0x1p-53;
}

TUTTI_PORTABLE std::uint64_t stream_key(std::uint64_t seed, Stream stream, std::uint64_t index) {
  return random64(random64(mix64(seed), static_cast<std::uint64_t>(stream)), index);
}

}  // namespace tutti::math
