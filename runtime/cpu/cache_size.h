#pragma once

#include <cstdint>

namespace tutti::cpu {

inline constexpr std::int64_t kLeastCacheBytes = std::int64_t{512} << 10;
inline constexpr std::int64_t kMostCacheBytes = std::int64_t{2} << 20;

// A core's level 2 cache, held within those bounds. It may decide the order in which results are computed, but never
// the order of one result's terms: a run must resume to the same bits on a CPU with another cache.
std::int64_t cache_bytes();
void set_cache_bytes(std::int64_t bytes);

}  // namespace tutti::cpu
