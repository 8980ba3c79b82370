#pragma once

#include <filesystem>

// For commands that must not write over what they read. Both see through links, and are false for a missing file.
namespace tutti::io {

inline bool same_file(const std::filesystem::path& a, const std::filesystem::path& b) {
  std::error_code absent;
  return std::filesystem::equivalent(a, b, absent);
}

// Whether `path`, or what it links to, is `place` or lies below it.
inline bool lies_in(const std::filesystem::path& path, const std::filesystem::path& place) {
  namespace fs = std::filesystem;
  std::error_code absent;
  if (!fs::exists(path, absent)) return false;
  for (fs::path each : {fs::canonical(path, absent), fs::canonical(fs::absolute(path).parent_path(), absent)}) {
    for (; each.has_relative_path(); each = each.parent_path()) {
      if (same_file(each, place)) return true;
    }
  }
  return false;
}

}  // namespace tutti::io
