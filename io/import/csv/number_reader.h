#pragma once

#include <optional>
#include <string>

#include "io/import/csv/table.h"

namespace tutti::io {

// Reads a table's numbers. One decimal mark holds for the whole file, and the first cell that allows only one decides.
class CsvNumberReader {
 public:
  CsvNumberReader(const CsvTable& table, bool keep_missing);

  // The first pass. A cell that reads both ways, and so has six digits at most, gives either number.
  double survey(const CsvRow& row, std::size_t column);
  [[nodiscard]] bool knows_mark() const { return mark_.has_value(); }

  // Rejects a file that left the mark open where it matters.
  void end_survey(ImportListener& listener);

  // NaN for a missing value, if those are kept.
  [[nodiscard]] double read(const CsvRow& row, std::size_t column) const;

 private:
  [[nodiscard]] double read_word(const CsvRow& row, std::size_t column) const;

  const CsvTable& table_;
  bool keep_missing_;
  std::optional<char> mark_;
  std::string evidence_;       // for the mark
  std::string open_question_;  // the first cell that reads both ways
  bool question_has_comma_ = false;
};

}  // namespace tutti::io
