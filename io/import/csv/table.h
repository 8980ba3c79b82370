#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "io/import/csv/layout.h"
#include "io/import/csv/row_reader.h"

namespace tutti::io {

class ImportListener;

// A CSV or TSV file as columns and rows of text. Columns count from 0 here, and from 1 for the user.
class CsvTable {
 public:
  // `choices` are all the arguments that choose columns.
  CsvTable(std::string path, CsvOptions options, const std::vector<std::string>& choices, ImportListener& listener);

  [[nodiscard]] const CsvOptions& options() const { return options_; }
  [[nodiscard]] const CsvLayout& layout() const { return layout_; }

  // The header's, or else its number.
  [[nodiscard]] std::string name_of(std::size_t column) const;
  [[nodiscard]] std::vector<std::string> names_of(const std::vector<std::size_t>& columns) const;

  // Each choice is a name, a number, FIRST:LAST, or several of those between commas. `flag` is for messages.
  [[nodiscard]] std::vector<std::size_t> columns(const std::vector<std::string>& choices, std::string_view flag) const;
  [[nodiscard]] std::size_t column(const std::string& choice, std::string_view flag) const;
  [[nodiscard]] bool has_column(const std::string& choice) const { return find(choice, "--like").has_value(); }

  // One pass over the data, shown as `stage`. Rejects a row with too few or too many cells.
  void for_each_row(std::string_view stage, const std::function<void(const CsvRow&)>& visit);

  // "'a.csv', line 3, column 2 ('mass')"
  [[nodiscard]] std::string where(const CsvRow& row, std::size_t column) const;

 private:
  [[nodiscard]] std::optional<std::size_t> find(std::string_view choice, std::string_view flag) const;
  [[nodiscard]] bool repeats_header(const CsvRow& row) const;
  void check_width(const CsvRow& row) const;

  std::string path_;
  CsvOptions options_;
  ImportListener& listener_;
  CsvLayout layout_;
  std::multimap<std::string, std::size_t> columns_by_key_;
  bool has_been_read_ = false;
};

}  // namespace tutti::io
