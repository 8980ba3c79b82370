#include "io/inspect/catalog.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "io/files/file_list.h"
#include "io/files/unicode.h"
#include "io/formats/reader/open.h"
#include "io/import/precedent.h"
#include "io/inspect/dataset_entry.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

using Kind = ArrayFile::Kind;
using Names = std::vector<std::string>;

constexpr std::size_t kMostLinks = 400;  // followed in all
constexpr std::size_t kFewestSampleGroups = 4;
constexpr std::size_t kLongSeries = 20;
constexpr std::size_t kShownOfSeries = 3;
constexpr std::int64_t kGroupsSampled = 256;
constexpr std::int64_t kValuesSampled = std::int64_t{1} << 20U;

// Names that differ only in their numbers form a series. So do all the others, when they are many, as hashes are.
std::vector<Names> series_of(const Names& names) {
  std::map<std::string, Names> by_pattern;
  for (const std::string& name : names) by_pattern[glob_of(name, "*")].push_back(name);
  if (by_pattern.size() > kMostLinks / 2) return {names};
  std::vector<Names> series;
  series.reserve(by_pattern.size());
  for (auto& [pattern, members] : by_pattern) series.push_back(std::move(members));
  return series;
}

// A group, as far as the walk needs it.
struct Group {
  std::string prefix;  // its path, with a closing slash unless it is empty
  Names names;         // in natural order
  Attributes attributes;

  [[nodiscard]] bool has(const std::string& name) const {
    return std::ranges::binary_search(names, name, naturally_before);
  }
};

// SciPy's, AnnData's and MATLAB's arrays of one matrix, whose names may share a prefix.
bool is_part_of_sparse_matrix(const Group& group, const std::string& name) {
  using Parts = std::array<std::string_view, 3>;
  const auto is_among = [&](const Parts& parts) {
    return std::ranges::any_of(parts, [&](std::string_view own) {
      return name.ends_with(own) && std::ranges::all_of(parts, [&](std::string_view part) {
               const std::string sibling = name.substr(0, name.size() - own.size()).append(part);
               return group.has(sibling);
             });
    });
  };
  return group.attributes.contains("MATLAB_sparse") || is_among({"data", "indices", "indptr"}) ||
         is_among({"data", "row", "col"});
}

// pandas and AnnData keep a frame's row index and column names beside its values.
bool labels_a_frame(const Group& group, const std::string& name) {
  if (!group.attributes.contains("pandas_type")) return name == text_attribute(group.attributes, "_index");
  return name.starts_with("axis") || name.starts_with("index") || name.find("_items") != std::string::npos;
}

void note_shape(const Shape& shape, VariableEntry& variable) {
  if (shape == variable.shape) return;
  if (variable.least.empty()) variable.least = variable.most = variable.shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    variable.least[axis] = std::min(variable.least[axis], shape[axis]);
    variable.most[axis] = std::max(variable.most[axis], shape[axis]);
  }
}

class Walk {
 public:
  explicit Walk(const std::string& path) : file_(open_array_file(path)) {
    if (file_->kind_of("/") == Kind::none) reject("'{}': its root group {}", path, file_->why_none("/"));
    const Group root = open_group("");
    catalog_.importer = text_attribute(root.attributes, Precedent::kFormatAttribute);
    seen_.emplace(file_->identity_of_group("/"), "/");
    file_->kind_of("/") == Kind::array ? visit(root, "/") : visit_group(root);
    mark_companions();
    if (links_ > kMostLinks) remark("only the first {} objects were looked at", kMostLinks);
  }

  Catalog take() { return std::move(catalog_); }

 private:
  template <class... Args>
  void remark(fmt::format_string<Args...> format, Args&&... args) {
    catalog_.remarks.push_back(fmt::format(format, std::forward<Args>(args)...));
  }

  Group open_group(const std::string& prefix) {
    Group group{prefix, {}, {}};
    try {
      group.names = file_->names_in(prefix);
      group.attributes = file_->attributes(prefix);
    } catch (const InputError& error) {
      remark("{}", error.what());
    }
    std::ranges::sort(group.names, naturally_before);
    return group;
  }

  void mark_companions() {
    std::set<std::string> companions;
    for (const DatasetEntry& entry : catalog_.datasets)
      companions.insert(entry.companions.begin(), entry.companions.end());
    for (DatasetEntry& entry : catalog_.datasets) {
      entry.is_axis = entry.is_axis || companions.contains(entry.path.substr(entry.path.rfind('/') + 1));
    }
  }

  void visit_group(const Group& group) {
    const std::string& prefix = group.prefix;
    const std::vector<Names> all = series_of(group.names);
    for (const Names& series : all) {
      if (links_ > kMostLinks) return;
      if (!in_sample_group_ && are_sample_groups(prefix, series)) {
        visit_sample_groups(group, series, glob_of(prefix) + (all.size() == 1 ? "*" : glob_of(series[0], "[0-9]*")));
        continue;
      }
      const bool is_numbered = glob_of(series.front(), "*") == glob_of(series.back(), "*");
      const std::size_t shown = series.size() > kLongSeries && is_numbered ? kShownOfSeries : series.size();
      for (std::size_t i = 0; i < shown; ++i) visit(group, series[i]);
      if (shown < series.size()) {
        remark("{} more, from '{}' to '{}', were not looked at",
               format_count(static_cast<std::int64_t>(series.size() - shown)), prefix + series[shown],
               prefix + series.back());
      }
    }
  }

  void visit(const Group& group, const std::string& name) {
    if (++links_ > kMostLinks) return;
    const std::string path = group.prefix + name;
    const Kind kind = file_->kind_of(path);
    if (kind == Kind::none) return remark("'{}' {}", path, file_->why_none(path));
    if (kind == Kind::group) {
      const auto [first, is_new] = seen_.emplace(file_->identity_of_group(path), path);
      if (!is_new) return remark("'{}' is a link to the group '{}'", path, first->second);
      const Group inner = open_group(path + "/");
      if (text_attribute(inner.attributes, "CLASS") != "TINDEX") visit_group(inner);  // PyTables' search trees
      return;
    }
    DatasetEntry entry = describe_dataset(*file_, path);
    if (entry.variables.empty()) return;
    entry.is_axis = entry.is_axis || labels_a_frame(group, name);
    if (is_part_of_sparse_matrix(group, name)) {
      entry.problem = "it is a part of a sparse matrix, and holds no samples. Store the matrix as a dense array";
      catalog_.has_sparse_matrix = true;
    }
    if (budget_ > 0) read_clock(*file_, path, entry);
    if (entry.clock) budget_ -= static_cast<double>(sizeof(double) * entry.clock->ticks.size());
    if (!in_sample_group_) sample_values(*file_, path, entry, kValuesSampled, budget_);
    catalog_.datasets.push_back(std::move(entry));
  }

  bool are_sample_groups(const std::string& prefix, const Names& series) {
    if (series.size() < kFewestSampleGroups) return false;
    const std::string first = prefix + series.front();
    const std::string other = prefix + series[series.size() / 2];
    if (file_->kind_of(first) != Kind::group || file_->kind_of(other) != Kind::group ||
        file_->identity_of_group(first) == file_->identity_of_group(other)) {
      return false;
    }
    ++links_;
    const Names names = open_group(first + "/").names;
    return !names.empty() && names == open_group(other + "/").names;
  }

  // Describes the first group's datasets, and draws their values from many.
  void visit_sample_groups(const Group& parent, const Names& series, const std::string& glob) {
    const std::string& prefix = parent.prefix;
    const std::size_t before = catalog_.datasets.size();
    in_sample_group_ = true;
    visit(parent, series.front());
    in_sample_group_ = false;
    const std::int64_t groups = std::ssize(series);
    const std::int64_t sampled = std::min(groups, kGroupsSampled);
    for (DatasetEntry& entry : std::span(catalog_.datasets).subspan(before)) {
      entry.path.erase(0, prefix.size() + series.front().size() + 1);
      entry.groups_glob = glob;
      entry.groups = groups;
      for (VariableEntry& variable : entry.variables) variable.values.is_all = sampled == groups;
      // A share, so that large inputs leave some for the labels after them.
      double budget = budget_ / static_cast<double>(catalog_.datasets.size() - before);
      for (std::int64_t i = 0; i < sampled && entry.problem.empty(); ++i) {
        sample_group(prefix, series[i * (groups - 1) / (sampled - 1)], entry, kValuesSampled / sampled, budget);
      }
    }
    budget_ /= 2;
  }

  void sample_group(const std::string& prefix, const std::string& group, DatasetEntry& entry, std::int64_t values,
                    double& budget) {
    constexpr double kCostOfOpening = 1 << 16;
    if (budget <= 0) {
      for (VariableEntry& variable : entry.variables) variable.values.is_all = false;
      return;
    }
    budget -= kCostOfOpening;
    const std::string path = prefix + group + "/" + entry.path;
    DatasetEntry other = file_->kind_of(path) == Kind::none ? DatasetEntry{} : describe_dataset(*file_, path);
    const auto agree = [](const VariableEntry& a, const VariableEntry& b) {
      return a.shape.size() == b.shape.size() && a.member == b.member && (a.type == "text") == (b.type == "text");
    };
    if (other.variables.empty()) {
      entry.problem = fmt::format("the group '{}' lacks it", group);
    } else if (!std::ranges::equal(entry.variables, other.variables, agree)) {
      entry.problem =
          fmt::format("in the group '{}' it has other axes or another type: {}", group, to_string(other.shape));
    } else if (entry.problem = other.problem; entry.problem.empty()) {
      entry.has_holes = entry.has_holes || other.has_holes;
      for (std::size_t i = 0; i < entry.variables.size(); ++i)
        other.variables[i].values = std::move(entry.variables[i].values);
      sample_values(*file_, path, other, values, budget);
      entry.problem = other.problem;
      for (std::size_t i = 0; i < entry.variables.size(); ++i) {
        entry.variables[i].values = std::move(other.variables[i].values);
        note_shape(other.variables[i].shape, entry.variables[i]);
      }
    }
  }

  std::unique_ptr<ArrayFile> file_;
  Catalog catalog_;
  std::map<std::uint64_t, std::string> seen_;  // the groups' paths, by identity
  std::size_t links_ = 0;
  double budget_ = 512 << 20;
  bool in_sample_group_ = false;
};

}  // namespace

Catalog read_catalog(const std::string& path) { return Walk(path).take(); }

}  // namespace tutti::io
