#pragma once

#include <optional>

#include "io/formats/yaml/setting.h"

namespace tutti {

struct ProfileSpec {
  double slow_op_ms = 0;
  std::int64_t trace_from = 1;  // an iteration, from 1
  std::int64_t trace_iterations = 1;
  std::optional<int> threads;  // of a team to rehearse
};

// What `--profile` stands for.
inline constexpr const char* kProfileOverride = "profile.enabled=true";

// Absent if the run is not to be profiled.
std::optional<ProfileSpec> read_profile(const Setting& run);

}  // namespace tutti
