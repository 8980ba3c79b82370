#pragma once

#include <string>
#include <vector>

#include "io/formats/arrays/calendar.h"
#include "io/samples/row_list.h"

namespace tutti::io {

// What one dataset says about some stored samples: their times, groups or weights, or whether they pass a filter.
struct ColumnPiece {
  // What it has a value for. Under `step`, all the trajectories share them.
  enum class Spread : std::uint8_t { none, all, unit, step, unit_and_step };

  struct Facts {
    std::int64_t file = 0;   // its number in the split
    std::int64_t units = 0;  // rows, groups or files
    Spread spread = Spread::none;
    bool is_dated = false;  // the values are Instants
    Calendar calendar = Calendar::standard;
    std::uint64_t grid = 0;  // a checksum of the other coordinates, beside times
  };

  Facts facts;
  std::string label;
  std::vector<double> values;
};

// Such pieces end to end, with a value for each anchor.
class Column {
 public:
  // The pieces must outlive it.
  Column(const std::vector<ColumnPiece>& pieces, const std::optional<RowOwners>& trajectories);

  // NaN where it is missing.
  [[nodiscard]] const std::vector<double>& values() const { return values_; }
  [[nodiscard]] const std::vector<ColumnPiece>& pieces() const { return *pieces_; }
  [[nodiscard]] const ColumnPiece& piece_at(std::int64_t anchor) const { return pieces()[index_at(anchor)]; }

  // "'a.nc', dataset 'time', row 7"
  [[nodiscard]] std::string label(std::int64_t anchor) const;

 private:
  [[nodiscard]] std::size_t index_at(std::int64_t anchor) const;

  const std::vector<ColumnPiece>* pieces_;
  const std::optional<RowOwners>* trajectories_;
  std::vector<std::int64_t> starts_{0};
  std::vector<double> values_;
};

}  // namespace tutti::io
