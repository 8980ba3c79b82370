#include "runtime/base/resources.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>
#include <string>
#include <string_view>

#include "runtime/base/control_groups.h"

namespace tutti {
namespace {

// A line such as "MemAvailable: 123 kB", in bytes.
std::optional<std::size_t> kilobyte_field(const char* path, std::string_view name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(name)) return std::stoull(line.substr(name.size())) * 1024;
  }
  return std::nullopt;
}

}  // namespace

std::size_t available_memory() {
  constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();
  return std::min(kilobyte_field("/proc/meminfo", "MemAvailable:").value_or(kUnlimited),
                  ControlGroups().memory_left().value_or(kUnlimited));
}

std::optional<std::size_t> available_address_space() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
  const std::size_t used = kilobyte_field("/proc/self/status", "VmSize:").value_or(0);
  return limit.rlim_cur - std::min<std::size_t>(used, limit.rlim_cur);
}

std::optional<double> cpu_quota() { return ControlGroups().cpu_quota(); }

// Not getrusage: its figure survives exec, so it can be the launcher's.
std::size_t peak_resident_memory() { return kilobyte_field("/proc/self/status", "VmHWM:").value_or(0); }

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace tutti
