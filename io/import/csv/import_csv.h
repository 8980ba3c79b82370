#pragma once

#include <string>
#include <vector>

#include "io/import/csv/layout.h"

namespace tutti::io {

class Import;

// Columns are chosen as for CsvTable::columns.
struct CsvImport {
  std::string path;
  CsvOptions format;
  std::string label;
  std::vector<std::string> targets;
  std::vector<std::string> features;  // if empty, all the other columns
  std::vector<std::string> categorical;
  std::vector<std::string> ignored;
  std::string type;  // of the features: float32, float64, int32 or uint8; if empty, the float that keeps them
  bool keep_missing = false;
};

// Writes `features`, and `labels` or `targets`.
void convert(Import& import, const CsvImport& given);

}  // namespace tutti::io
