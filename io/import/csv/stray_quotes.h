#pragma once

#include <cstdint>
#include <string>

#include "io/import/csv/row_reader.h"

namespace tutti::io {

// Two stray quotes, as in "Best film and, rows later, 5", make one cell of all that lies between them. That is well
// formed, but shows: each line of the cell would be a whole row.
class StrayQuotes {
 public:
  StrayQuotes(std::string path, char separator) : path_(std::move(path)), separator_(separator) {}

  // Either may reject the file: some cells can be judged only beside all the others.
  void look_at(const CsvRow& row);
  void finish() const;

 private:
  std::string path_;
  char separator_;
  bool needs_quotes_ = false;  // elsewhere, so its writer knew their rules
  std::string doubt_;
};

}  // namespace tutti::io
