#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tutti::io {

// What the user says about a file. The rest is worked out from its first rows.
struct CsvOptions {
  std::string encoding;
  std::optional<char> separator;
  std::optional<char> decimal_mark;
  std::optional<std::int64_t> header_line;  // 0 for none
  std::optional<std::int64_t> data_line;
  bool quotes = true;
  bool trust_quotes = false;  // even around lines that look like rows
  bool keeps_empty_rows = false;
  std::vector<std::string> classes;  // labels that would else mark a missing one
};

// Where the table is in a file.
struct CsvLayout {
  struct Column {
    std::string name;      // empty without a header
    bool is_blank = true;  // in the first rows
    bool is_numeric = false;
  };

  char separator = ',';
  std::int64_t header_line = 0;
  std::int64_t data_line = 1;
  std::int64_t body_line = 1;  // the same, or that of the blank rows right above it
  bool has_title = false;
  bool has_row_names = false;  // in a first column for which the header has no cell
  std::vector<Column> columns;
};

// `names` are those that the user calls columns by, which give the header away. Rejects an ambiguous file.
CsvLayout find_layout(const std::string& path, const CsvOptions& options, const std::vector<std::string>& names);

}  // namespace tutti::io
