#pragma once

#include <filesystem>

namespace tutti {

inline std::filesystem::path ops_file(const std::filesystem::path& output) { return output / "profile" / "ops.json"; }
inline std::filesystem::path trace_file(const std::filesystem::path& output) {
  return output / "profile" / "trace.json";
}

}  // namespace tutti
