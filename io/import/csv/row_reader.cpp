#include "io/import/csv/row_reader.h"

#include <algorithm>

#include "io/files/unicode.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

constexpr std::size_t kLongestRow = std::size_t{64} << 20U;
constexpr std::size_t kMostColumns = std::size_t{1} << 21U;
constexpr const char* kQuoteAdvice =
    "Write a quote inside quotes twice; or, if quotes are ordinary text in this file, add --no-quotes";

}  // namespace

std::size_t CsvRow::extent() const {
  std::size_t extent = size();
  while (extent > 0 && cells_[extent - 1].size == 0) --extent;
  return extent;
}

CsvRowReader::CsvRowReader(const std::string& path, const std::string& encoding, char separator, bool quotes)
    : reader_(path, "table", encoding), separator_(separator), quotes_(quotes) {}

int CsvRowReader::peek() {
  if (unread_.empty()) unread_ = reader_.next();
  return unread_.empty() ? kEnd : static_cast<unsigned char>(unread_[0]);
}

void CsvRowReader::skip_to(std::int64_t line) {
  for (; line_ < line && peek() != kEnd; unread_.remove_prefix(1)) line_ += unread_[0] == '\n' ? 1 : 0;
}

void CsvRowReader::skip_blanks() {
  while (peek() == ' ' || (peek() == '\t' && separator_ != '\t')) unread_.remove_prefix(1);
}

void CsvRowReader::keep(CsvRow& row, std::size_t bytes, std::int64_t first_line) {
  row.text_.append(unread_.substr(0, bytes));
  unread_.remove_prefix(bytes);
  if (row.text_.size() > kLongestRow || row.size() >= kMostColumns) {
    reject("{}, line {}, column {}: the row passes the limit of 64 MiB or 2,097,152 cells. Is a quote left open?",
           reader_.file().label(), first_line, row.size() + 1);
  }
}

void CsvRowReader::read_plain(CsvRow& row) {
  do {
    const auto* end = std::ranges::find_if(unread_, [&](char c) { return c == '\n' || separates(c); });
    keep(row, end - unread_.begin(), line_);
  } while (unread_.empty() && peek() != kEnd);
}

void CsvRowReader::read_quoted(CsvRow& row) {
  const std::int64_t first_line = line_;
  unread_.remove_prefix(1);
  while (true) {
    if (peek() == kEnd) {
      reject("{}, line {}, column {}: a quote opens here and never closes. {}", reader_.file().label(), first_line,
             row.size() + 1, kQuoteAdvice);
    }
    const std::string_view inside = unread_.substr(0, unread_.find('"'));
    line_ += std::ranges::count(inside, '\n');
    keep(row, inside.size(), first_line);
    if (unread_.empty()) continue;
    unread_.remove_prefix(1);
    if (peek() != '"') break;
    keep(row, 1, first_line);
  }
  if (separator_ != ' ') skip_blanks();
  if (peek() != kEnd && peek() != '\n' && !separates(peek())) {
    reject("{}, line {}, column {}: text follows the quote that closes this cell. {}", reader_.file().label(),
           first_line, row.size() + 1, kQuoteAdvice);
  }
}

// Says whether another cell follows.
bool CsvRowReader::read_cell(CsvRow& row) {
  const std::size_t begin = row.text_.size();
  const std::int64_t line = line_;
  skip_blanks();
  if (quotes_ && peek() == '"') {
    row.has_quotes_ = true;
    read_quoted(row);
  } else {
    read_plain(row);
    // The mark of a comment is no cell of its own, as in the header that NumPy writes: "# mass span".
    if (separator_ == ' ' && row.cells_.empty() && (row.text_ == "#" || row.text_ == "%")) {
      skip_blanks();
      row.text_ += ' ';
      read_plain(row);
    }
  }
  const std::string_view cell = trimmed(std::string_view(row.text_).substr(begin));
  row.cells_.push_back(
      {static_cast<std::uint32_t>(cell.data() - row.text_.data()), static_cast<std::uint32_t>(cell.size()), line});

  if (separator_ == ' ') skip_blanks();
  const int after = peek();
  if (after == kEnd) return false;
  if (after == '\n' || separator_ != ' ') unread_.remove_prefix(1);
  line_ += after == '\n' ? 1 : 0;
  return after != '\n';
}

bool CsvRowReader::next_of_any(CsvRow& row) {
  if (peek() == kEnd) return false;
  row.text_.clear();
  row.cells_.clear();
  row.has_quotes_ = false;
  while (read_cell(row)) {
  }
  const CsvRow::Cell& last = row.cells_.back();
  row.end_line_ = std::max(line_, last.line + 1);
  const bool is_dos_end_mark = row.size() == 1 && row[0] == "\x1A";
  if (is_dos_end_mark) row.cells_[0].size = 0;
  return true;
}

bool CsvRowReader::next(CsvRow& row) {
  while (next_of_any(row)) {
    if (row.extent() > 0) return true;
  }
  return false;
}

}  // namespace tutti::io
