#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/files/text_reader.h"

namespace tutti::io {

class CsvRow {
 public:
  [[nodiscard]] std::size_t size() const { return cells_.size(); }

  // Trimmed, and empty past the row's end.
  [[nodiscard]] std::string_view operator[](std::size_t column) const {
    return column < size() ? std::string_view(text_).substr(cells_[column].begin, cells_[column].size) : "";
  }

  // The size without the empty cells at the end.
  [[nodiscard]] std::size_t extent() const;

  // The line on which a cell starts.
  [[nodiscard]] std::int64_t line(std::size_t column = 0) const { return cells_[std::min(column, size() - 1)].line; }

  // The line after the row's last.
  [[nodiscard]] std::int64_t end_line() const { return end_line_; }

  [[nodiscard]] bool has_quotes() const { return has_quotes_; }
  [[nodiscard]] bool is_comment() const { return (*this)[0].starts_with('#') || (*this)[0].starts_with('%'); }

  [[nodiscard]] std::size_t bytes() const { return text_.size() + size() * sizeof(Cell); }

 private:
  friend class CsvRowReader;

  struct Cell {
    std::uint32_t begin;
    std::uint32_t size;
    std::int64_t line;
  };

  std::string text_;
  std::vector<Cell> cells_;
  std::int64_t end_line_ = 0;
  bool has_quotes_ = false;
};

// Cuts a file into rows and cells, with RFC 4180's quotes.
class CsvRowReader {
 public:
  // A space as the separator stands for any run of spaces and tabs.
  CsvRowReader(const std::string& path, const std::string& encoding, char separator, bool quotes);

  // Passes over the lines before this one, whatever they hold.
  void skip_to(std::int64_t line);

  // The next row that is not blank. False at the end.
  bool next(CsvRow& row);

  // The same, blank or not.
  bool next_of_any(CsvRow& row);

  [[nodiscard]] const TextReader& text() const { return reader_; }

 private:
  static constexpr int kEnd = -1;

  int peek();
  void skip_blanks();
  void read_plain(CsvRow& row);
  void read_quoted(CsvRow& row);
  bool read_cell(CsvRow& row);
  void keep(CsvRow& row, std::size_t bytes, std::int64_t first_line);
  [[nodiscard]] bool separates(int c) const { return c == separator_ || (separator_ == ' ' && c == '\t'); }

  TextReader reader_;
  char separator_;
  bool quotes_;
  std::string_view unread_;
  std::int64_t line_ = 1;
};

}  // namespace tutti::io
