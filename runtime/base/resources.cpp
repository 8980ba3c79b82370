#include "runtime/base/resources.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {
namespace {

namespace fs = std::filesystem;

// A line such as "MemAvailable: 123 kB", in bytes.
std::optional<std::size_t> kilobyte_field(const char* path, std::string_view name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(name)) return std::stoull(line.substr(name.size())) * 1024;
  }
  return std::nullopt;
}

// This process's control group and all above it, in the unified hierarchy and in that of `controller`.
std::vector<fs::path> control_groups(const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    folders.push_back(fs::path("/sys/fs/cgroup") / controllers);
    for (const fs::path& part : fs::path(line.substr(second + 1)).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

}  // namespace

std::size_t available_memory() {
  std::size_t bytes =
      kilobyte_field("/proc/meminfo", "MemAvailable:").value_or(std::numeric_limits<std::size_t>::max());
  for (const fs::path& folder : control_groups("memory")) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      if (std::size_t limit = 0; std::ifstream(folder / name) >> limit) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

std::optional<std::size_t> available_address_space() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
  const std::size_t used = kilobyte_field("/proc/self/status", "VmSize:").value_or(0);
  return limit.rlim_cur - std::min<std::size_t>(used, limit.rlim_cur);
}

std::optional<double> cpu_quota() {
  std::optional<double> cores;
  for (const fs::path& folder : control_groups("cpu")) {
    double quota = 0;
    double period = 0;
    if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
      std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
      std::ifstream(folder / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) cores = std::min(cores.value_or(quota / period), quota / period);
  }
  return cores;
}

// Not getrusage: its figure survives exec, so it can be the launcher's.
std::size_t peak_resident_memory() { return kilobyte_field("/proc/self/status", "VmHWM:").value_or(0); }

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace tutti
