#include "io/import/csv/table.h"

#include <algorithm>
#include <charconv>

#include "io/files/unicode.h"
#include "io/import/column_name.h"
#include "io/import/csv/stray_quotes.h"
#include "io/import/listener.h"
#include "io/import/number.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  for (std::size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find_first_of(separators);
    parts.emplace_back(text.substr(0, end));
  }
  return parts;
}

std::vector<std::string> names_in(const std::vector<std::string>& choices) {
  std::vector<std::string> names = choices;
  for (const std::string& choice : choices) {
    for (std::string& part : split(choice, ",:")) names.push_back(std::move(part));
  }
  std::erase(names, "");
  return names;
}

}  // namespace

CsvTable::CsvTable(std::string path, CsvOptions options, const std::vector<std::string>& choices,
                   ImportListener& listener)
    : path_(std::move(path)),
      options_(std::move(options)),
      listener_(listener),
      layout_(find_layout(path_, options_, names_in(choices))) {
  for (std::size_t column = 0; column < layout_.columns.size(); ++column) {
    const std::string& name = layout_.columns[column].name;
    if (!name.empty()) columns_by_key_.emplace(column_key(name), column);
  }
  if (layout_.has_title) {
    listener.on_note(fmt::format("took line {} for the header, and left out what is above it", layout_.header_line));
  }
  const auto is_called_by_number = [](const CsvLayout::Column& column) { return is_number(column.name); };
  if (!options_.header_line && std::ranges::any_of(layout_.columns, is_called_by_number)) {
    listener.on_note(
        fmt::format("took the numbers on line {} for names of columns; if they are data, add --header-line 0",
                    layout_.header_line));
  }
  if (layout_.header_line == 0 && !options_.header_line) {
    listener.on_note(
        fmt::format("found no header, so line {0} is data; if it is one, add --header-line {0}", layout_.data_line));
  }
}

std::string CsvTable::name_of(std::size_t column) const {
  const std::string& name = layout_.columns[column].name;
  return name.empty() ? std::to_string(column + 1) : name;
}

std::vector<std::string> CsvTable::names_of(const std::vector<std::size_t>& columns) const {
  std::vector<std::string> names(columns.size());
  std::ranges::transform(columns, names.begin(), [&](std::size_t column) { return name_of(column); });
  return names;
}

std::optional<std::size_t> CsvTable::find(std::string_view choice, std::string_view flag) const {
  std::vector<std::size_t> matches;
  for (auto [match, end] = columns_by_key_.equal_range(column_key(choice)); match != end; ++match) {
    matches.push_back(match->second);
  }
  if (matches.size() == 1) return matches[0];
  if (matches.size() > 1) {
    const auto is_exact = [&](std::size_t column) { return layout_.columns[column].name == choice; };
    if (std::ranges::count_if(matches, is_exact) == 1) return *std::ranges::find_if(matches, is_exact);
    reject("{}: in '{}', line {}, column {} and column {} are both called {}. Choose by number, or rename one", flag,
           path_, layout_.header_line, matches[0] + 1, matches[1] + 1, excerpt(choice));
  }
  std::size_t number = 0;
  const auto [end, error] = std::from_chars(choice.begin(), choice.end(), number);
  if (end != choice.end() || number < 1 || number > layout_.columns.size()) return std::nullopt;
  return number - 1;
}

std::size_t CsvTable::column(const std::string& choice, std::string_view flag) const {
  if (const std::optional<std::size_t> found = find(choice, flag)) return *found;
  if (layout_.header_line == 0) {
    reject("{} {}: '{}' has no header that could be found. Give a number from 1 to {}, or --header-line N", flag,
           excerpt(choice), path_, layout_.columns.size());
  }
  std::vector<std::string> names(layout_.columns.size());
  for (std::size_t column = 0; column < names.size(); ++column) names[column] = name_of(column);
  reject("{} {}: '{}' has no such column. Its header, on line {}, has {}. Give a name, or a number from 1 to {}", flag,
         excerpt(choice), path_, layout_.header_line, some_of(names), names.size());
}

std::vector<std::size_t> CsvTable::columns(const std::vector<std::string>& choices, std::string_view flag) const {
  std::vector<std::size_t> found;
  for (const std::string& choice : choices) {
    for (const std::string& part : find(choice, flag) ? std::vector{choice} : split(choice, ",")) {
      const std::vector<std::string> ends = split(part, ":");
      const bool is_range = ends.size() == 2 && !find(part, flag);
      const std::size_t first = column(is_range ? ends[0] : part, flag);
      const std::size_t last = is_range ? column(ends[1], flag) : first;
      if (last < first) reject("{} {}: in '{}', the range's last column comes first", flag, excerpt(part), path_);
      for (std::size_t each = first; each <= last; ++each) found.push_back(each);
    }
  }
  return found;
}

// As in files that were joined with cat.
bool CsvTable::repeats_header(const CsvRow& row) const {
  const std::size_t shift = layout_.has_row_names ? 1 : 0;
  if (layout_.header_line == 0 || row.extent() + shift > layout_.columns.size()) return false;
  for (std::size_t column = shift; column < layout_.columns.size(); ++column) {
    const std::string_view cell = row[column - shift];
    const std::string& name = layout_.columns[column].name;
    if (cell != name && column_name(cell) != name) return false;
  }
  // Under a header such as 0,1, the same numbers are a sample.
  return layout_.columns.size() > 2 || !is_number(row[0]) || !is_number(row[row.size() - 1]);
}

void CsvTable::check_width(const CsvRow& row) const {
  const std::size_t width = layout_.columns.size();
  if (row.size() >= width && row.extent() <= width) return;
  const std::size_t cells = row.size() < width ? row.size() : row.extent();
  reject("{}: the row ends with cell {}, but the table has {} columns. {}", where(row, std::min(cells, width)), cells,
         width, cells < width ? "Complete or remove it" : "Put a cell that holds the separator in quotes");
}

void CsvTable::for_each_row(std::string_view stage, const std::function<void(const CsvRow&)>& visit) {
  constexpr std::size_t kBytesBetweenReports = std::size_t{1} << 18U;
  const bool checks_quotes = !has_been_read_ && !options_.trust_quotes;
  StrayQuotes stray_quotes(path_, layout_.separator);
  CsvRowReader reader(path_, options_.encoding, layout_.separator, options_.quotes);
  CsvRow row;
  reader.skip_to(layout_.header_line);
  if (layout_.header_line > 0 && reader.next(row) && checks_quotes) stray_quotes.look_at(row);
  reader.skip_to(layout_.body_line);

  std::int64_t rows = 0;
  std::map<std::string_view, std::int64_t> left_out;
  CsvRow blank_line;
  std::int64_t blank_lines = 0;  // which are the gaps of a lone column, unless they end the file
  std::size_t bytes = kBytesBetweenReports;
  while (reader.next_of_any(row)) {
    if (checks_quotes) stray_quotes.look_at(row);
    const bool is_empty = row.extent() == 0;
    if (is_empty && row.size() < layout_.columns.size()) continue;
    if (is_empty && row.size() == 1 && !row.has_quotes()) {
      if (options_.keeps_empty_rows && blank_lines++ == 0) blank_line = row;
      continue;
    }
    for (; blank_lines > 0; --blank_lines) visit(blank_line);
    if (is_empty && !options_.keeps_empty_rows) {
      ++left_out["rows of empty cells"];
    } else if (!is_empty && repeats_header(row)) {
      ++left_out["rows that repeat the header"];
    } else if (layout_.columns[0].is_numeric && row[0].starts_with("# ")) {
      ++left_out["comments"];
    } else {
      check_width(row);
      visit(row);
      ++rows;
    }
    if (bytes += row.bytes(); bytes >= kBytesBetweenReports) {
      listener_.on_progress(stage, reader.text().file().fraction_read());
      bytes = 0;
    }
  }
  stray_quotes.finish();
  if (rows == 0) reject("'{}' has no rows of data from line {} on", path_, layout_.data_line);
  if (std::exchange(has_been_read_, true)) return;
  for (const auto& [what, count] : left_out)
    listener_.on_note(fmt::format("left out {}: {}", what, format_count(count)));
  if (reader.text().guessed_encoding()) {
    listener_.on_note(fmt::format("'{}' is not UTF-8, and was read as Windows-1252; --encoding names another", path_));
  }
}

std::string CsvTable::where(const CsvRow& row, std::size_t column) const {
  const bool is_named = column < layout_.columns.size() && !layout_.columns[column].name.empty();
  return fmt::format("'{}', line {}, column {}{}", path_, row.line(column), column + 1,
                     is_named ? " (" + excerpt(layout_.columns[column].name) + ")" : "");
}

}  // namespace tutti::io
