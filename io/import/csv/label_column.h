#pragma once

#include <map>
#include <string>

#include "io/import/classes.h"
#include "io/import/csv/table.h"

namespace tutti::io {

// A table's column of classes, on its way into `labels`. The likes of NA are gaps in it, and no classes.
class LabelColumn {
 public:
  // Gaps are errors, unless they are kept.
  LabelColumn(Import& import, const CsvTable& table, std::size_t column, bool keep_missing);

  // The first pass.
  void count(const CsvRow& row);

  void begin();
  void append(const CsvRow& row);

 private:
  // A label that may mark a gap.
  struct Mark {
    std::string first_place;
    std::int64_t rows = 0;
  };

  [[noreturn]] static void reject_gap(std::string_view label, const std::string& where);

  Import& import_;
  const CsvTable& table_;
  std::size_t column_;
  bool keep_missing_;
  Classes classes_;
  std::map<std::string, Mark, std::less<>> marks_;  // after begin(), only those that do
  bool has_words_ = false;
};

}  // namespace tutti::io
