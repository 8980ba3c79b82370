#include "io/import/csv/stray_quotes.h"

#include <algorithm>

#include "runtime/base/error.h"

namespace tutti::io {
namespace {

constexpr std::int64_t kManyLines = 5;

// A row's text as it would be read if quotes meant nothing.
struct PlainLines {
  std::int64_t count = 0;
  std::int64_t whole = 0;  // with as many cells as the row

  PlainLines(const CsvRow& row, char separator) {
    std::string text;
    for (std::size_t column = 0; column < row.size(); ++column) (text += row[column]) += separator;
    text.back() = '\n';
    std::size_t cells = 1;
    char before = '\n';
    for (const char c : text) {
      if (c == '\n' && before != '\n') {
        ++count;
        whole += std::exchange(cells, 1) == row.size() ? 1 : 0;
      }
      if (c == separator && (c != ' ' || (before != ' ' && before != '\n'))) ++cells;
      before = c;
    }
  }
};

// Prose has a blank after its commas.
bool has_bare_separators(std::string_view cell, char separator) {
  std::int64_t balance = 0;
  for (std::size_t i = 0; i + 1 < cell.size(); ++i) {
    if (cell[i] == separator) balance += cell[i + 1] == ' ' || cell[i + 1] == '\n' ? -1 : 1;
  }
  return balance > 0;
}

}  // namespace

void StrayQuotes::look_at(const CsvRow& row) {
  if (!row.has_quotes()) return;
  std::size_t column = 0;
  for (; column < row.size() && row[column].find('\n') == std::string_view::npos; ++column) {
    needs_quotes_ = needs_quotes_ || row[column].find(separator_) != std::string_view::npos;
  }
  if (column == row.size()) return;
  const PlainLines lines(row, separator_);
  if (4 * lines.whole <= 3 * lines.count) {
    needs_quotes_ = true;
    return;
  }
  const bool is_long = lines.count >= kManyLines;
  const bool is_bare = has_bare_separators(row[column], separator_);
  const bool is_rare_in_text = row.size() > 1 && separator_ != ',' && separator_ != ';';
  if (!is_long && !is_bare && !is_rare_in_text) return;
  std::string doubt = fmt::format(
      "'{}', line {}, column {}: a quote opens here and makes one cell of {} lines that look like rows. If it is a "
      "stray one, remove it or add --no-quotes; if they are one cell, add --quotes",
      path_, row.line(column), column + 1, lines.count);
  if (is_rare_in_text || (is_long && is_bare)) throw InputError(doubt);
  if (doubt_.empty()) doubt_ = std::move(doubt);
}

void StrayQuotes::finish() const {
  if (!doubt_.empty() && !needs_quotes_) throw InputError(doubt_);
}

}  // namespace tutti::io
