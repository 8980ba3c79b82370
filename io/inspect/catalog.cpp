#include "io/inspect/catalog.h"

#include <hdf5.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "io/files/file_list.h"
#include "io/files/unicode.h"
#include "io/formats/hdf5/attributes.h"
#include "io/formats/hdf5/other_formats.h"
#include "io/import/precedent.h"
#include "io/inspect/dataset_entry.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

using hdf5::Handle;
using Names = std::vector<std::string>;

constexpr std::size_t kMostNames = 1'000'000;  // read from one group
constexpr std::size_t kMostLinks = 400;        // followed in all
constexpr std::size_t kFewestSampleGroups = 4;
constexpr std::size_t kLongSeries = 20;
constexpr std::size_t kShownOfSeries = 3;
constexpr std::int64_t kGroupsSampled = 256;
constexpr std::int64_t kValuesSampled = std::int64_t{1} << 20U;

// The same for all links to one object.
std::string identity_of(const Handle& object) {
#if H5_VERSION_GE(1, 12, 0)
  H5O_info2_t info{};
  H5Oget_info3(object.get(), &info, H5O_INFO_BASIC);
  return fmt::format("{} {}", info.fileno, std::string_view(reinterpret_cast<char*>(&info.token), sizeof info.token));
#else
  H5O_info_t info{};
  H5Oget_info2(object.get(), &info, H5O_INFO_BASIC);
  return fmt::format("{} {}", info.fileno, info.addr);
#endif
}

Handle open_child(const Handle& group, const std::string& name) {
  return Handle(H5Oopen(group.get(), name.c_str(), H5P_DEFAULT));
}

bool is_group(const Handle& object) { return object && H5Iget_type(object.get()) == H5I_GROUP; }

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

// SciPy's, AnnData's and MATLAB's arrays of one matrix, whose names may share a prefix.
bool is_part_of_sparse_matrix(const Handle& group, const std::string& name) {
  using Parts = std::array<std::string_view, 3>;
  const auto is_among = [&](const Parts& parts) {
    return std::ranges::any_of(parts, [&](std::string_view own) {
      return name.ends_with(own) && std::ranges::all_of(parts, [&](std::string_view part) {
               const std::string sibling = name.substr(0, name.size() - own.size()).append(part);
               return H5Lexists(group.get(), sibling.c_str(), H5P_DEFAULT) > 0;
             });
    });
  };
  return hdf5::has_attribute(group, "MATLAB_sparse") || is_among({"data", "indices", "indptr"}) ||
         is_among({"data", "row", "col"});
}

// pandas and AnnData keep a frame's row index and column names beside its values.
bool labels_a_frame(const Handle& group, const std::string& name) {
  if (!hdf5::has_attribute(group, "pandas_type")) return name == hdf5::text_attribute(group, "_index");
  return name.starts_with("axis") || name.starts_with("index") || name.find("_items") != std::string::npos;
}

class Walk {
 public:
  explicit Walk(const std::string& path) {
    const Handle file = hdf5::open_file(path);
    const Handle root = open_child(file, "/");
    if (!root) reject("'{}' is damaged: its root group cannot be read ({}). Copy it again", path, hdf5::last_error());
    catalog_.importer = hdf5::text_attribute(root, Precedent::kFormatAttribute);
    seen_.emplace(identity_of(root), "/");
    visit_group(root, "");
    if (links_ > kMostLinks) remark("only the first {} objects were looked at", kMostLinks);
  }

  Catalog take() { return std::move(catalog_); }

 private:
  template <class... Args>
  void remark(fmt::format_string<Args...> format, Args&&... args) {
    catalog_.remarks.push_back(fmt::format(format, std::forward<Args>(args)...));
  }

  Names names_in(const Handle& group, const std::string& prefix) {
    Names names;
    const auto collect = [](hid_t, const char* name, const auto*, void* list) -> herr_t {
      static_cast<Names*>(list)->emplace_back(name);
      return static_cast<Names*>(list)->size() < kMostNames ? 0 : 1;
    };
    const herr_t status = H5Literate(group.get(), H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, collect, &names);
    if (status < 0) remark("the group '/{}' is damaged ({})", prefix, hdf5::last_error());
    if (status > 0) remark("only the first {} names in '/{}' were read", format_count(kMostNames), prefix);
    std::ranges::sort(names, naturally_before);
    return names;
  }

  // `prefix` is the group's path, with a closing slash unless it is empty.
  void visit_group(const Handle& group, const std::string& prefix) {
    const std::vector<Names> all = series_of(names_in(group, prefix));
    for (const Names& series : all) {
      if (links_ > kMostLinks) return;
      if (!in_sample_group_ && are_sample_groups(group, prefix, series)) {
        visit_sample_groups(group, prefix, series,
                            glob_of(prefix) + (all.size() == 1 ? "*" : glob_of(series[0], "[0-9]*")));
        continue;
      }
      const bool is_numbered = glob_of(series.front(), "*") == glob_of(series.back(), "*");
      const std::size_t shown = series.size() > kLongSeries && is_numbered ? kShownOfSeries : series.size();
      for (std::size_t i = 0; i < shown; ++i) visit(group, prefix, series[i]);
      if (shown < series.size()) {
        remark("{} more, from '{}' to '{}', were not looked at",
               format_count(static_cast<std::int64_t>(series.size() - shown)), prefix + series[shown],
               prefix + series.back());
      }
    }
  }

  void visit(const Handle& group, const std::string& prefix, const std::string& name) {
    if (++links_ > kMostLinks) return;
    const std::string path = prefix + name;
    const Handle object = open_child(group, name);
    if (!object) {
      const std::string cause = hdf5::last_error();
      if (H5Oexists_by_name(group.get(), name.c_str(), H5P_DEFAULT) > 0) {
        remark("'{}' {}", path, hdf5::why_object_is_unreadable(cause));
      } else {
        remark("'{}' is a broken link ({})", path, cause);
      }
      return;
    }
    if (is_group(object)) {
      const auto [first, is_new] = seen_.emplace(identity_of(object), path);
      if (!is_new) {
        remark("'{}' is a link to the group '{}'", path, first->second);
        return;
      }
      open_groups_.push_back(open_child(group, name));  // a linked file that is closed comes back with a new identity
      visit_group(object, path + "/");
    } else if (H5Iget_type(object.get()) == H5I_DATASET) {
      DatasetEntry& entry = catalog_.datasets.emplace_back(describe_dataset(object, path, dimensions_));
      entry.is_axis = entry.is_axis || labels_a_frame(group, name);
      if (is_part_of_sparse_matrix(group, name)) {
        entry.problem = "it is a part of a sparse matrix, and holds no samples. Store the matrix as a dense array";
        catalog_.has_sparse_matrix = true;
      }
      if (!in_sample_group_) sample_values(object, entry, kValuesSampled, budget_);
    }
  }

  bool are_sample_groups(const Handle& parent, const std::string& prefix, const Names& series) {
    if (series.size() < kFewestSampleGroups) return false;
    const Handle first = open_child(parent, series.front());
    const Handle other = open_child(parent, series[series.size() / 2]);
    if (!is_group(first) || !is_group(other) || identity_of(first) == identity_of(other)) return false;
    ++links_;
    const Names names = names_in(first, prefix + series.front());
    return !names.empty() && names == names_in(other, prefix + series[series.size() / 2]);
  }

  // Describes the first group's datasets, and draws their values from many.
  void visit_sample_groups(const Handle& parent, const std::string& prefix, const Names& series,
                           const std::string& glob) {
    const std::size_t before = catalog_.datasets.size();
    in_sample_group_ = true;
    visit(parent, prefix, series.front());
    in_sample_group_ = false;
    const std::int64_t groups = std::ssize(series);
    const std::int64_t sampled = std::min(groups, kGroupsSampled);
    for (DatasetEntry& entry : std::span(catalog_.datasets).subspan(before)) {
      entry.path.erase(0, prefix.size() + series.front().size() + 1);
      entry.groups_glob = glob;
      entry.groups = groups;
      for (Variable& variable : entry.variables) variable.values.is_all = sampled == groups;
      // A share, so that large inputs leave some for the labels after them.
      double budget = budget_ / static_cast<double>(catalog_.datasets.size() - before);
      for (std::int64_t i = 0; i < sampled && entry.problem.empty(); ++i) {
        sample_group(parent, prefix, series[i * (groups - 1) / (sampled - 1)], entry, kValuesSampled / sampled, budget);
      }
    }
    budget_ /= 2;
  }

  void sample_group(const Handle& parent, const std::string& prefix, const std::string& group, DatasetEntry& entry,
                    std::int64_t values, double& budget) {
    constexpr double kCostOfOpening = 1 << 16;
    if (budget <= 0) {
      for (Variable& variable : entry.variables) variable.values.is_all = false;
      return;
    }
    budget -= kCostOfOpening;
    const Handle dataset(H5Dopen2(parent.get(), (group + "/" + entry.path).c_str(), H5P_DEFAULT));
    const DatasetEntry other =
        dataset ? describe_dataset(dataset, prefix + group + "/" + entry.path, dimensions_) : DatasetEntry{};
    const auto agree = [](const Variable& a, const Variable& b) {
      return a.shape == b.shape && a.member == b.member && (a.type == "text") == (b.type == "text");
    };
    if (!dataset) {
      entry.problem = fmt::format("the group '{}' lacks it", group);
    } else if (!std::ranges::equal(entry.variables, other.variables, agree)) {
      entry.problem = fmt::format("in the group '{}' it has another shape or type: {}", group, to_string(other.shape));
    } else if (entry.problem = other.problem; entry.problem.empty()) {
      entry.has_holes = entry.has_holes || other.has_holes;
      sample_values(dataset, entry, values, budget);
    }
  }

  Catalog catalog_;
  hdf5::Dimensions dimensions_;
  std::map<std::string, std::string> seen_;  // the groups' paths, by identity
  std::vector<Handle> open_groups_;
  std::size_t links_ = 0;
  double budget_ = 512 << 20;
  bool in_sample_group_ = false;
};

}  // namespace

Catalog read_catalog(const std::string& path) {
  const hdf5::Lock lock;
  return Walk(path).take();
}

}  // namespace tutti::io
