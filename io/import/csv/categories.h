#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "io/import/csv/table.h"
#include "io/import/import.h"

namespace tutti::io {

// The features' categorical columns. Each becomes one feature for each of its categories, which is 1 or 0. An empty
// cell or a mark of a missing value is a category like any other.
class Categories {
 public:
  // `features` are the table's columns, in their order. Of those that are not `named`, it takes the ones that hold a
  // few words over and over. With a precedent, that decides everything.
  Categories(Import& import, CsvTable& table, std::vector<std::size_t> features, const std::vector<std::size_t>& named);

  // The columns that the precedent's features came from.
  static std::vector<std::string> columns_of(const Precedent& like);

  // 0 for a column of numbers.
  [[nodiscard]] std::size_t count(std::size_t column) const;

  // Nothing for a category that the precedent lacks.
  std::optional<std::size_t> place_of(const CsvRow& row, std::size_t column);

  // Stores the features' names, as in "colour=red", and gives them.
  std::vector<std::string> write_names();

  void note_unknown() const;

 private:
  struct Column {
    std::vector<std::string> names;
    std::map<std::string, std::size_t, std::less<>> places;  // by name
    bool is_named = false;
    std::int64_t unknown_rows = 0;
    std::string first_unknown;
  };

  void take_from(const Precedent& like);
  void collect(const std::vector<std::size_t>& named);
  bool collect_row(const CsvRow& row);

  Import& import_;
  CsvTable& table_;
  std::vector<std::size_t> features_;
  std::map<std::size_t, Column> columns_;
};

}  // namespace tutti::io
