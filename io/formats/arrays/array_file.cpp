#include "io/formats/arrays/array_file.h"

#include <fnmatch.h>

#include <algorithm>
#include <deque>
#include <sstream>
#include <utility>

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {

std::vector<std::string> ArrayFile::find_groups(const std::string& pattern) {
  std::vector<std::string> paths{""};
  std::istringstream levels(pattern);
  for (std::string level; std::getline(levels, level, '/');) {
    if (level.empty()) continue;
    for (const std::string& parent : std::exchange(paths, {})) {
      for (const std::string& name : names_in(parent + "/")) {
        if (fnmatch(level.c_str(), name.c_str(), 0) != 0) continue;
        std::string path = fmt::format("{}/{}", parent, name);
        if (const Kind kind = kind_of(path); kind == Kind::group || kind == Kind::none)
          paths.push_back(std::move(path));
      }
    }
  }
  return paths;
}

std::optional<std::string> ArrayFile::find_near(std::string name, const std::string& wanted) {
  if (wanted.starts_with('/')) return kind_of(wanted) == Kind::array ? std::optional(wanted) : std::nullopt;
  while (!name.empty()) {
    name.pop_back();
    name.erase(name.rfind('/') + 1);
    if (kind_of(name + wanted) == Kind::array) return name + wanted;
  }
  return std::nullopt;
}

std::optional<std::string> ArrayFile::scale_of(const StoredArray& array, std::size_t axis) {
  if (axis >= array.dimensions.size()) return std::nullopt;
  const std::optional<std::string> name = find_near(array.name, array.dimensions[axis]);
  return name && describe(*name).dimensions == std::vector{array.dimensions[axis]} ? name : std::nullopt;
}

void ArrayFile::reject_missing(const std::string& name) {
  constexpr std::size_t kMostLooks = 1000;
  std::vector<std::string> names;
  std::deque<std::string> groups{""};
  for (std::size_t looks = 0; !groups.empty() && looks < kMostLooks; groups.pop_front()) {
    std::vector<std::string> children = names_in(groups.front());
    std::ranges::sort(children);
    children.resize(std::min(children.size(), kMostLooks - looks));
    looks += children.size();
    for (const std::string& child : children) {
      const Kind kind = kind_of(groups.front() + child);
      if (kind == Kind::array) names.push_back(groups.front() + child);
      if (kind == Kind::group) groups.push_back(groups.front() + child + "/");
    }
  }
  if (names.empty()) reject("'{}' has no dataset '{}', and no other", path_, name);
  const std::string likeliest = nearest(name, names);
  names.resize(std::min<std::size_t>(names.size(), 20));
  reject("'{}' has no dataset '{}'. Did you mean '{}'? Its datasets include: {}", path_, name, likeliest, join(names));
}

}  // namespace tutti::io
