#include "runtime/base/control_groups.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <vector>

namespace tutti {
namespace {

namespace fs = std::filesystem;

// In the unified hierarchy, and in that of `controller`.
std::vector<fs::path> folders_of(const ControlGroups& groups, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream file(groups.membership);
  for (std::string line; std::getline(file, line);) {
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    folders.push_back(fs::path(groups.mount) / controllers);
    for (const fs::path& part : fs::path(line.substr(second + 1)).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

// Nothing for a file that is missing, or says "max".
std::optional<std::size_t> number_in(const fs::path& path) {
  std::size_t number = 0;
  return std::ifstream(path) >> number ? std::optional(number) : std::nullopt;
}

std::optional<std::size_t> memory_left_in(const fs::path& folder) {
  std::map<std::string, std::size_t> counts;
  std::ifstream statistics(folder / "memory.stat");
  for (std::string name; statistics >> name;) statistics >> counts[name];

  // Above memory.high, a group without swap all but stands still.
  std::vector<std::size_t> limits;
  for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    if (const auto limit = number_in(folder / name)) limits.push_back(*limit);
  }
  // That of groups above, which a container hides.
  if (counts.contains("hierarchical_memory_limit")) limits.push_back(counts["hierarchical_memory_limit"]);
  if (limits.empty()) return std::nullopt;

  // The lists of files leave out shared memory. Version 1 does not tell the kernel's caches from its other memory.
  const std::optional<std::size_t> unified = number_in(folder / "memory.current");
  const std::size_t charged = unified.value_or(number_in(folder / "memory.usage_in_bytes").value_or(0));
  const std::size_t cached = unified ? counts["active_file"] + counts["inactive_file"] + counts["slab_reclaimable"]
                                     : counts["total_active_file"] + counts["total_inactive_file"] +
                                           number_in(folder / "memory.kmem.usage_in_bytes").value_or(0);
  const std::size_t limit = std::ranges::min(limits);
  return limit - std::min(limit, charged - std::min(charged, cached));
}

}  // namespace

std::optional<std::size_t> ControlGroups::memory_left() const {
  std::optional<std::size_t> least;
  for (const fs::path& folder : folders_of(*this, "memory")) {
    if (const auto left = memory_left_in(folder)) least = std::min(least.value_or(*left), *left);
  }
  return least;
}

std::optional<double> ControlGroups::cpu_quota() const {
  std::optional<double> cores;
  for (const fs::path& folder : folders_of(*this, "cpu")) {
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

}  // namespace tutti
