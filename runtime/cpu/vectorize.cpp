#include "runtime/cpu/vectorize.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/base/error.h"

namespace tutti::cpu {
namespace {

VectorLevel requested_level() {
  const char* name = std::getenv("TUTTI_VECTOR_LEVEL");
  if (name == nullptr || *name == '\0') return VectorLevel::avx512;
  for (const VectorLevel level : {VectorLevel::baseline, VectorLevel::avx2, VectorLevel::avx512}) {
    if (to_string(level) == name) return level;
  }
  reject("TUTTI_VECTOR_LEVEL is '{}'; use avx512, avx2 or baseline", name);
}

VectorLevel& current_level() {
  static VectorLevel level = std::min(requested_level(), supported_vector_level());
  return level;
}

}  // namespace

std::string_view to_string(VectorLevel level) {
  constexpr std::array kNames{"baseline", "avx2", "avx512"};
  return kNames.at(static_cast<std::size_t>(level));
}

VectorLevel supported_vector_level() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
    return avx512 ? VectorLevel::avx512 : VectorLevel::avx2;
  }
#endif
  return VectorLevel::baseline;
}

VectorLevel vector_level() { return current_level(); }

void set_vector_level(VectorLevel level) { current_level() = std::min(level, supported_vector_level()); }

}  // namespace tutti::cpu
