#pragma once

#include <limits>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/base/range.h"
#include "runtime/base/shape.h"

namespace tutti::io {

// What a bounded sample of the values shows.
struct ValueSample {
  std::int64_t count = 0;
  bool is_all = true;
  double lowest = std::numeric_limits<double>::infinity();
  double highest = -std::numeric_limits<double>::infinity();
  bool are_whole = true;
  std::int64_t missing = 0;  // NaN and _FillValue
  std::int64_t infinite = 0;
  std::optional<Range> one_hot;  // the columns that hold exactly one 1 in each row
  std::set<std::string> texts;
};

// A dataset, or one member of a compound one.
struct Variable {
  enum class Kind : std::uint8_t { integer, real, names, other };  // names are strings and enums

  std::string member;
  Shape shape;  // the dataset's, and then the member's own
  std::string type;
  Kind kind = Kind::other;
  std::int64_t enum_size = 0;
  ValueSample values;
};

struct DatasetEntry {
  std::string path;  // inside each of its groups, if it has `groups`
  std::string groups_glob;
  std::int64_t groups = 0;  // how many groups of one make hold such a dataset
  Shape shape;
  std::size_t value_bytes = 0;
  std::string layout;
  Shape chunk;
  std::vector<std::string> filters;
  bool is_axis = false;    // netCDF's coordinates
  bool is_packed = false;  // by scale_factor or add_offset
  std::optional<double> fill_value;
  std::string problem;  // why it cannot be read
  std::vector<Variable> variables;

  [[nodiscard]] std::string full_path() const { return groups > 0 ? groups_glob + "/" + path : path; }
};

struct Catalog {
  std::string importer;  // of a file that tutti import wrote
  std::vector<DatasetEntry> datasets;
  std::vector<std::string> remarks;  // on broken links, and on what was passed over
};

// The work is bounded, whatever the file's size and its number of groups.
Catalog read_catalog(const std::string& path);

}  // namespace tutti::io
