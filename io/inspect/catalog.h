#pragma once

#include <limits>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "io/formats/arrays/calendar.h"
#include "io/formats/arrays/packing.h"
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
  std::int64_t missing = 0;
  std::int64_t infinite = 0;
  std::optional<Range> one_hot;      // the columns that hold exactly one 1 in each row
  bool first_column_counts = false;  // the rows, as an index does
  bool last_column_counts = false;
  bool are_distinct = false;  // whole numbers, one in each row
  std::set<std::string> texts;
  std::int64_t longest_row = 0;  // of a ragged dataset
};

// A dataset, or one member of a compound one.
struct VariableEntry {
  enum class Kind : std::uint8_t { integer, real, names, other };  // names are strings and enums

  std::string member;
  Shape shape;  // the dataset's, and then the member's own
  Shape least;  // on each axis, if groups of one make differ in this shape; else empty
  Shape most;
  std::string type;
  Kind kind = Kind::other;
  std::int64_t enum_size = 0;
  bool is_ragged = false;
  Packing packing;
  ValueSample values;
};

// The values of a list of dates, or of numbers that are called time.
struct Clock {
  std::optional<Calendar> calendar;  // with one, the ticks are instants
  std::vector<double> ticks;         // without those that are missing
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
  std::vector<std::string> dimensions;
  std::vector<std::string> companions;  // what its attributes name as its coordinates, bounds or projection
  std::optional<Clock> clock;
  bool is_axis = false;  // coordinates, and pandas' index and column names
  bool has_holes = false;
  std::string problem;  // why it cannot be read
  std::vector<VariableEntry> variables;

  [[nodiscard]] std::string full_path() const { return groups > 0 ? groups_glob + "/" + path : path; }
};

struct Catalog {
  std::string importer;  // of a file that tutti import wrote
  std::vector<DatasetEntry> datasets;
  bool has_sparse_matrix = false;
  std::vector<std::string> remarks;  // on broken links, and on what was passed over

  // Whether its importer knew what each dataset is for. NumPy's arrays may be anything.
  [[nodiscard]] bool has_known_roles() const { return !importer.empty() && importer != "numpy"; }
};

// The work is bounded, whatever the file's size and its number of groups.
Catalog read_catalog(const std::string& path);

}  // namespace tutti::io
