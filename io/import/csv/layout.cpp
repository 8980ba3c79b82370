#include "io/import/csv/layout.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "io/files/unicode.h"
#include "io/import/csv/number.h"
#include "io/import/csv/row_reader.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

constexpr std::size_t kSampleRows = 400;
constexpr std::size_t kSampleBytes = std::size_t{16} << 20U;

bool is_comment(const CsvRow& row) { return row[0].starts_with('#') || row[0].starts_with('%'); }

// A file's first rows under one separator, and what most of them have in common.
struct Sample {
  std::vector<CsvRow> rows;
  std::string error;       // what ended the reading
  std::size_t size = 0;    // the commonest number of cells
  std::size_t votes = 0;   // how many rows have it
  std::size_t extent = 0;  // how many of those cells are ever filled

  Sample(const std::string& path, const CsvOptions& options, char separator, std::int64_t first_line) {
    CsvRowReader reader(path, options.encoding, separator, options.quotes);
    try {
      reader.skip_to(first_line);
      std::size_t bytes = 0;
      for (CsvRow row; rows.size() < kSampleRows && (bytes < kSampleBytes || rows.size() < 4) && reader.next(row);) {
        bytes += row.bytes();
        rows.push_back(row);
      }
    } catch (const InputError& caught) {
      error = caught.what();
    }
    std::map<std::size_t, std::size_t> counts;
    const bool all_comments = std::ranges::all_of(rows, is_comment);
    for (const CsvRow& row : rows) {
      if (is_comment(row) && !all_comments) continue;
      const std::size_t count = ++counts[row.size()];
      if (count > votes || (count == votes && row.size() > size)) std::tie(size, votes) = std::pair(row.size(), count);
    }
    for (const CsvRow& row : rows) extent = std::max(extent, row.size() == size ? row.extent() : 0);
  }

  [[nodiscard]] bool fits(const CsvRow& row) const { return row.size() >= extent && row.extent() <= size; }
};

// Excel's way to name the separator.
std::optional<char> announced_separator(const std::string& path, const CsvOptions& options) {
  TextReader reader(path, "table", options.encoding);
  std::string_view line = reader.next();
  line = line.substr(0, line.find('\n'));
  if (line.starts_with('"')) line.remove_prefix(1);
  if (line.size() < 5 || lower_case(line.substr(0, 4)) != "sep=" || !is_ascii(line) || line[4] == '"') return {};
  return line[4];
}

char find_separator(const std::string& path, const CsvOptions& options, std::int64_t first_line) {
  // A tie goes to the rarer character, so that "1,5;2,5" has two cells.
  char best = 0;
  std::size_t most_votes = 0;
  for (const char separator : {'\t', ';', '|', ','}) {
    const Sample sample(path, options, separator, first_line);
    if (sample.size > 1 && sample.votes > most_votes) std::tie(best, most_votes) = std::pair(separator, sample.votes);
  }
  if (best != 0) return best;
  // Columns of numbers between spaces, as NumPy's savetxt writes them.
  const Sample spaced(path, options, ' ', first_line);
  return spaced.size > 1 && is_number(spaced.rows.back()[0]) && 2 * spaced.votes > spaced.rows.size() ? ' ' : ',';
}

// Tells the header from a title above it and from the data below it.
class HeaderSearch {
 public:
  HeaderSearch(const std::string& path, const Sample& sample) : path_(path), sample_(sample) {
    std::vector<const CsvRow*> rows;
    for (const CsvRow& row : sample.rows) {
      if (sample.fits(row)) rows.push_back(&row);
    }
    rows.erase(rows.begin(), rows.begin() + std::ssize(rows) / 2);  // the later half is surely data
    for (std::size_t column = 0; column < sample.extent; ++column) {
      std::size_t present = 0;
      std::size_t numbers = 0;
      for (const CsvRow* row : rows) {
        present += is_missing((*row)[column]) ? 0 : 1;
        numbers += is_number((*row)[column]) ? 1 : 0;
      }
      if (present > 0) used_.push_back(column);
      if (2 * numbers > present) numeric_.push_back(column);
    }
  }

  // Null for a table without a header.
  [[nodiscard]] const CsvRow* find(const std::vector<std::string>& names) const {
    if (const CsvRow* named = row_with_most(names)) return named;
    for (const CsvRow& row : sample_.rows) {
      if (!sample_.fits(row) || (is_comment(row) && !is_full(row))) continue;
      if (numeric_.empty() && is_full(row)) return text_header(row);
      if (std::ranges::any_of(numeric_, [&](std::size_t column) { return is_number(row[column]); }) && is_full(row)) {
        if (counts_columns(row)) reject_as_ambiguous(row);
        return nullptr;
      }
      if (is_full(row) && has_words_above_numbers(row) && !is_comment(row)) return &row;
      if (is_data(row)) return nullptr;
    }
    return nullptr;
  }

 private:
  [[nodiscard]] const CsvRow* row_with_most(const std::vector<std::string>& names) const {
    std::set<std::string> keys;
    for (const std::string& name : names) {
      if (!is_number(name)) keys.insert(column_key(name));
    }
    const CsvRow* best = nullptr;
    std::size_t most = 0;
    for (const CsvRow& row : sample_.rows) {
      if (keys.empty() || !sample_.fits(row)) continue;
      std::set<std::string> found;
      std::size_t filled = 0;
      for (std::size_t column = 0; column < row.size(); ++column) {
        filled += row[column].empty() ? 0 : 1;
        if (std::string key = column_key(row[column]); keys.contains(key)) found.insert(std::move(key));
      }
      // A title may hold such a name too, but seldom beside a name for most other columns.
      if (found.size() > most && 2 * filled > used_.size()) std::tie(best, most) = std::pair(&row, found.size());
      if (is_data(row) && is_full(row)) break;
    }
    return best;
  }

  // The first column may be an index without a name.
  [[nodiscard]] bool is_full(const CsvRow& row) const {
    return std::ranges::none_of(used_, [&](std::size_t column) { return column != used_[0] && row[column].empty(); });
  }

  [[nodiscard]] bool has_words_above_numbers(const CsvRow& row) const {
    return std::ranges::any_of(numeric_, [&](std::size_t column) { return !is_missing(row[column]); });
  }

  // Numbers or gaps wherever numbers belong. With gaps, only a row that has a number or is full.
  [[nodiscard]] bool is_data(const CsvRow& row) const {
    const auto suits = [&](std::size_t column) { return is_number(row[column]) || is_missing(row[column]); };
    const auto is_filled = [&](std::size_t column) { return !row[column].empty(); };
    return std::ranges::all_of(numeric_, suits) && std::ranges::any_of(numeric_, is_filled);
  }

  // 0, 1, 2, ...: what pandas writes for columns without names.
  [[nodiscard]] bool counts_columns(const CsvRow& row) const {
    std::size_t count = 0;
    for (const std::size_t column : numeric_) {
      if (!row[column].empty() && row[column] != std::to_string(count++)) return false;
    }
    return count > 2;
  }

  // Among text alone, a row that shares a value with a later one is data.
  [[nodiscard]] const CsvRow* text_header(const CsvRow& first) const {
    const auto is_truth = [&](std::size_t column) { return parse_truth(first[column]).has_value(); };
    if (std::ranges::any_of(used_, is_truth)) return nullptr;
    for (const CsvRow* row = &first + 1; row != sample_.rows.data() + sample_.rows.size(); ++row) {
      if (std::ranges::any_of(used_, [&](std::size_t column) { return (*row)[column] == first[column]; })) return {};
    }
    if (&first == &sample_.rows.back()) return &first;
    reject_as_ambiguous(first);
  }

  [[noreturn]] void reject_as_ambiguous(const CsvRow& row) const {
    const std::size_t column = used_.empty() ? 0 : used_[0];
    reject(
        "'{}', line {}, column {}: {} may be a column's name or its first value. Add --header-line {} if this is the "
        "header, or --header-line 0 if there is none",
        path_, row.line(), column + 1, excerpt(row[column]), row.line());
  }

  const std::string& path_;
  const Sample& sample_;
  std::vector<std::size_t> used_;
  std::vector<std::size_t> numeric_;
};

// Without a header, only comments may come first: anything else could be data, or the header of a misread table.
const CsvRow* first_row_without_header(const std::string& path, const Sample& sample, bool is_sure) {
  const auto first = std::ranges::find_if_not(sample.rows, [&](const CsvRow& row) {
    const bool starts_with_text = !is_number(sample.rows.back()[0]);
    return is_comment(row) && !(starts_with_text && sample.fits(row));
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

std::string column_key(std::string_view name) {
  if (name.starts_with('#')) name.remove_prefix(1);
  return lower_case(composed(trimmed(name)));
}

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
                                       : find_separator(path, options, start);
  const Sample sample(path, options, layout.separator, start);
  if (!sample.error.empty()) throw InputError(sample.error);
  if (sample.rows.empty())
    reject("'{}' holds no rows{}", path, start > 1 ? fmt::format(" from line {} on", start) : "");

  const CsvRow* header = given_header > 0 ? sample.rows.data() : nullptr;
  if (!options.header_line) header = HeaderSearch(path, sample).find(names);
  const CsvRow* first =
      header != nullptr ? header + 1 : first_row_without_header(path, sample, options.header_line.has_value());
  const CsvRow* end = sample.rows.data() + sample.rows.size();
  if (first == nullptr || first == end) reject("'{}' has no rows of data below line {}", path, (end - 1)->line());

  layout.header_line = header != nullptr ? header->line() : 0;
  layout.has_title = header != nullptr && header != sample.rows.data();
  layout.data_line = options.data_line.value_or(first->line());
  if (layout.data_line <= layout.header_line) {
    reject("--data-line {} is not below the header of '{}', on line {}", layout.data_line, path, layout.header_line);
  }
  // Under a header that the user chose, it alone says how wide the table is.
  const std::size_t named = header != nullptr ? header->extent() : 0;
  const bool header_rules = given_header > 0 && !sample.fits(sample.rows[0]);
  layout.columns.resize(header_rules ? named : std::max(sample.extent, named));
  for (std::size_t column = 0; column < layout.columns.size(); ++column) {
    if (header != nullptr) layout.columns[column].name = composed((*header)[column]);
    layout.columns[column].is_blank = std::all_of(first, end, [&](const CsvRow& row) { return row[column].empty(); });
  }
  return layout;
}

}  // namespace tutti::io
