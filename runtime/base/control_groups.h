#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace tutti {

// The limits of this process's control group and of all above it, in both versions of the hierarchy.
struct ControlGroups {
  std::string membership = "/proc/self/cgroup";
  std::string mount = "/sys/fs/cgroup";

  // The least that any of them has left below its limit. Cached files are not use, since the kernel drops them first.
  [[nodiscard]] std::optional<std::size_t> memory_left() const;

  // In cores.
  [[nodiscard]] std::optional<double> cpu_quota() const;
};

}  // namespace tutti
