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
};

// Where the table is in a file.
struct CsvLayout {
  struct Column {
    std::string name;      // empty without a header
    bool is_blank = true;  // in the first rows
  };

  char separator = ',';
  std::int64_t header_line = 0;
  std::int64_t data_line = 1;
  bool has_title = false;
  std::vector<Column> columns;
};

// `names` are those that the user calls columns by, which give the header away. Rejects an ambiguous file.
CsvLayout find_layout(const std::string& path, const CsvOptions& options, const std::vector<std::string>& names);

// Column names match whatever their case and their way of writing accents.
std::string column_key(std::string_view name);

}  // namespace tutti::io
