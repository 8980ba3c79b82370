#include "io/import/csv/layout.h"

#include <algorithm>

#include "io/files/unicode.h"
#include "io/import/column_name.h"
#include "io/import/csv/header_search.h"
#include "io/import/number.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

// Excel's way to name the separator.
std::optional<char> announced_separator(const std::string& path, const CsvOptions& options) {
  TextReader reader(path, "table", options.encoding);
  std::string_view line = reader.next();
  line = line.substr(0, line.find('\n'));
  if (line.starts_with('"')) line.remove_prefix(1);
  if (line.size() < 5 || lower_case(line.substr(0, 4)) != "sep=" || !is_ascii(line) || line[4] == '"') return {};
  return line[4];
}

std::size_t most_keys_in_a_row(const CsvSample& sample, const std::set<std::string>& keys) {
  std::size_t most = 0;
  for (const CsvRow& row : sample.rows) most = std::max(most, keys_in(row, keys));
  return most;
}

// As "1.5 2.5" is, but not "1 250".
bool is_several_numbers(std::string_view cell) {
  const std::size_t blank = cell.find_first_of(" \t");
  return blank != std::string_view::npos && !is_number(cell) && is_number(cell.substr(0, blank)) &&
         is_number(cell.substr(cell.find_last_of(" \t") + 1));
}

// Whether runs of blanks set the columns apart, and not the separator of `other`, the best of the rest.
bool is_spaced(const CsvSample& spaced, const CsvSample& other, const std::vector<std::string>& names) {
  const auto rows = static_cast<std::size_t>(std::ranges::count(spaced.rows, false, &CsvRow::is_comment));
  if (spaced.size < 2 || 2 * spaced.votes < rows + (rows > 2 ? 1 : 0)) return false;
  const std::set<std::string> keys = keys_of(names);
  const std::size_t named = most_keys_in_a_row(spaced, keys);
  const std::size_t named_otherwise = most_keys_in_a_row(other, keys);
  if (named < named_otherwise) return false;
  if (other.size < 2) {
    if (!other.error.empty()) return spaced.error.empty();
    return named > named_otherwise || (named == 0 && !spaced.numeric.empty()) || is_number(spaced.rows.back()[0]);
  }
  if (spaced.votes < other.votes || spaced.rows.back()[0].ends_with(other.separator) ||
      spaced.rows.back()[1] == std::string{other.separator}) {
    return false;
  }
  const CsvRow& last = other.rows.back();
  return named > named_otherwise || (!spaced.numeric.empty() && spaced.votes > other.votes + 1) ||
         std::ranges::any_of(other.used, [&](std::size_t column) { return is_several_numbers(last[column]); });
}

char find_separator(const std::string& path, const CsvOptions& options, std::int64_t first_line,
                    const std::vector<std::string>& names) {
  // A tie goes to the rarer character, so that "1,5;2,5" has two cells.
  CsvSample best(path, options, ',', first_line);
  for (const char separator : {'|', ';', '\t'}) {
    CsvSample sample(path, options, separator, first_line);
    if (sample.size > 1 && (best.size < 2 || sample.votes >= best.votes)) best = std::move(sample);
  }
  return is_spaced(CsvSample(path, options, ' ', first_line), best, names) ? ' ' : best.separator;
}

// Without a header, only comments may come first: anything else could be data, or the header of a misread table.
const CsvRow* first_row_without_header(const std::string& path, const CsvSample& sample, bool is_sure) {
  const auto first = std::ranges::find_if_not(sample.rows, [&](const CsvRow& row) {
    const bool starts_with_text = sample.numeric.empty() || sample.numeric[0] != 0;
    return row.is_comment() && !(starts_with_text && sample.fits(row));
  });
  if (first == sample.rows.end()) return nullptr;
  if (!is_sure && !sample.fits(*first)) {
    reject(
        "'{}', line {}, column {}: the line has {} cells, but most have {}, and none of those is a header. Correct it, "
        "name the separator with --separator, or pass over a title with --header-line 0 --data-line N",
        path, first->line(), std::min(first->size(), sample.size) + 1, first->size(), sample.size);
  }
  return &*first;
}

}  // namespace

CsvLayout find_layout(const std::string& path, const CsvOptions& options, const std::vector<std::string>& names) {
  require_regular_file(path, "table");
  const std::optional<char> announced = announced_separator(path, options);
  const std::int64_t given_header = options.header_line.value_or(0);
  const std::int64_t top = announced ? 2 : 1;
  const std::int64_t start = given_header > 0      ? given_header
                             : options.header_line ? options.data_line.value_or(top)
                                                   : top;

  CsvLayout layout;
  layout.separator = options.separator ? *options.separator
                     : announced       ? *announced
                                       : find_separator(path, options, start, names);
  const CsvSample sample(path, options, layout.separator, start);
  if (!sample.error.empty()) throw InputError(sample.error);
  if (sample.rows.empty())
    reject("'{}' holds no rows{}", path, start > 1 ? fmt::format(" from line {} on", start) : "");

  const CsvRow* header = given_header > 0 ? sample.rows.data() : nullptr;
  if (!options.header_line) header = find_header(path, sample, names);
  const CsvRow* first =
      header != nullptr ? header + 1 : first_row_without_header(path, sample, options.header_line.has_value());
  const CsvRow* end = sample.rows.data() + sample.rows.size();
  if (first == nullptr || first == end) reject("'{}' has no rows of data below line {}", path, (end - 1)->line());

  layout.header_line = header != nullptr ? header->line() : 0;
  layout.has_title = header != nullptr && header != sample.rows.data();
  layout.data_line = options.data_line.value_or(first->line());
  layout.body_line = options.data_line.value_or(first == sample.rows.data() ? start : (first - 1)->end_line());
  if (layout.data_line <= layout.header_line) {
    reject("--data-line {} is not below the header of '{}', on line {}", layout.data_line, path, layout.header_line);
  }
  layout.has_row_names = header != nullptr && leaves_out_row_names(sample, *header, true);
  const std::size_t shift = layout.has_row_names ? 1 : 0;
  // Under a header that the user chose, it alone says how wide the table is.
  const std::size_t named = header != nullptr ? header->extent() + shift : 0;
  const bool header_rules = given_header > 0 && !sample.fits(sample.rows[0]);
  layout.columns.resize(header_rules ? named : std::max(sample.extent, named));
  for (std::size_t index = 0; index < layout.columns.size(); ++index) {
    CsvLayout::Column& column = layout.columns[index];
    if (header != nullptr && index >= shift) {
      column.name = index == 0 ? column_name((*header)[0]) : composed((*header)[index - shift]);
    }
    column.is_blank = std::all_of(first, end, [&](const CsvRow& row) { return row[index].empty(); });
    column.is_numeric = std::ranges::binary_search(sample.numeric, index);
  }
  return layout;
}

}  // namespace tutti::io
