#include "runtime/cpu/cache_size.h"

#include <unistd.h>

#include <algorithm>

namespace tutti::cpu {
namespace {

std::int64_t& reported_bytes() {
  static std::int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);  // 0 or -1 if unknown
  return bytes;
}

}  // namespace

std::int64_t cache_bytes() { return std::clamp(reported_bytes(), kLeastCacheBytes, kMostCacheBytes); }

void set_cache_bytes(std::int64_t bytes) { reported_bytes() = bytes; }

}  // namespace tutti::cpu
