#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "io/import/csv/layout.h"
#include "io/import/csv/row_reader.h"

namespace tutti::io {

// A file's first rows under one separator, and what most of them have in common.
struct CsvSample {
  char separator;
  std::vector<CsvRow> rows;
  std::string error;                 // what ended the reading
  std::size_t size = 0;              // the commonest number of cells
  std::size_t votes = 0;             // how many rows have it
  std::size_t extent = 0;            // how many of those cells are ever filled
  std::vector<std::size_t> used;     // the columns that hold values
  std::vector<std::size_t> numeric;  // those that hold mostly numbers

  CsvSample(const std::string& path, const CsvOptions& options, char separator, std::int64_t first_line);

  [[nodiscard]] bool fits(const CsvRow& row) const { return row.size() >= extent && row.extent() <= size; }

  // `row` is one of the rows.
  [[nodiscard]] std::span<const CsvRow> below(const CsvRow& row) const { return {&row + 1, rows.data() + rows.size()}; }
};

// The keys of those column names that are no numbers.
std::set<std::string> keys_of(const std::vector<std::string>& names);

// How many of the keys are among a row's cells.
std::size_t keys_in(const CsvRow& row, const std::set<std::string>& keys);

}  // namespace tutti::io
