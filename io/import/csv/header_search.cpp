#include "io/import/csv/header_search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <tuple>

#include "io/files/unicode.h"
#include "io/import/column_name.h"
#include "io/import/number.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

constexpr std::size_t kNone = std::string_view::npos;

// The numbers of a row that may be a header, such as wavelengths or years, or the first sample.
class NumberRow {
 public:
  NumberRow(const CsvSample& sample, const CsvRow& row) {
    for (const std::size_t column : sample.numeric) {
      if (const std::optional<double> value = value_of(row[column])) {
        columns_.push_back(column);
        values_.push_back(*value);
      }
    }
  }

  [[nodiscard]] std::size_t size() const { return values_.size(); }

  [[nodiscard]] bool is_ordered() const {
    return size() >= 2 && (std::ranges::adjacent_find(values_, std::greater_equal()) == values_.end() ||
                           std::ranges::adjacent_find(values_, std::less_equal()) == values_.end());
  }

  [[nodiscard]] bool is_evenly_spaced() const {
    if (size() < 3 || !is_ordered()) return false;
    const double step = values_[1] - values_[0];
    if (step < 0 && size() == 3) return false;  // more often chance than a header
    const auto is_off = [&](double a, double b) { return std::abs(b - a - step) > 1e-6 * std::abs(step); };
    return std::ranges::adjacent_find(values_, is_off) == values_.end();
  }

  // 0, 1, 2, ...: what pandas writes for columns without names.
  [[nodiscard]] bool counts_from_zero() const { return is_ordered() && values_[0] == 0 && values_[1] == 1; }

  // Whether most of its numbers lie farther from their columns' values than those lie from each other.
  [[nodiscard]] bool lies_far_from(std::span<const CsvRow> rows) const {
    std::size_t far = 0;
    for (std::size_t i = 0; i < size(); ++i) {
      double low = std::numeric_limits<double>::infinity();
      double high = -low;
      for (const CsvRow& row : rows) {
        const std::optional<double> value = value_of(row[columns_[i]]);
        low = std::min(low, value.value_or(low));
        high = std::max(high, value.value_or(high));
      }
      far += low < high && std::max(low - values_[i], values_[i] - high) > high - low ? 1 : 0;
    }
    return 2 * far > size();
  }

 private:
  static std::optional<double> value_of(std::string_view cell) {
    const std::optional<double> point = parse_number(cell, '.');
    return point ? point : parse_number(cell, ',');
  }

  std::vector<std::size_t> columns_;
  std::vector<double> values_;
};

class HeaderSearch {
 public:
  HeaderSearch(const std::string& path, const CsvSample& sample, const std::vector<std::string>& names)
      : path_(path), sample_(sample), names_(names), used_(sample.used), numeric_(sample.numeric) {}

  [[nodiscard]] const CsvRow* find() const {
    if (const CsvRow* named = row_with_most_names()) return named;
    for (const CsvRow& row : sample_.rows) {
      if (leaves_out_row_names(sample_, row, false) && is_right_above_data(row)) return &row;
      if (!sample_.fits(row) || (row.is_comment() && !is_full(row))) continue;
      if (numeric_.empty() && is_full(row)) return text_header(row);
      if (std::ranges::any_of(numeric_, [&](std::size_t column) { return is_number(row[column]); }) && is_full(row)) {
        if (row.is_comment() && numeric_[0] == 0) continue;
        return is_numeric_header(row) ? &row : nullptr;
      }
      if (is_full(row) && has_words_above_numbers(row) && (!row.is_comment() || is_right_above_data(row))) return &row;
      if (is_data(row)) return nullptr;
    }
    return nullptr;
  }

 private:
  static constexpr std::size_t kFewRows = 4;

  [[nodiscard]] const CsvRow* row_with_most_names() const {
    const std::set<std::string> keys = keys_of(names_);
    const CsvRow* best = nullptr;
    std::size_t most = 0;
    for (const CsvRow& row : sample_.rows) {
      if (keys.empty() || (!sample_.fits(row) && !leaves_out_row_names(sample_, row, true))) continue;
      std::size_t filled = 0;
      for (std::size_t column = 0; column < row.size(); ++column) filled += row[column].empty() ? 0 : 1;
      // A title may hold such a name too, but seldom beside a name for most other columns.
      const std::size_t found = 2 * filled > used_.size() || !sample_.fits(row) ? keys_in(row, keys) : 0;
      const bool is_likelier = found == most && best != nullptr && (!sample_.fits(*best) || best->is_comment());
      if (found > most || is_likelier) std::tie(best, most) = std::pair(&row, found);
      if (sample_.fits(row) && is_data(row) && is_full(row)) break;
    }
    return best;
  }

  [[nodiscard]] bool is_right_above_data(const CsvRow& row) const {
    const std::span<const CsvRow> below = sample_.below(row);
    if (below.empty() || !sample_.fits(below[0])) return false;
    return numeric_.empty() ? row.has_quotes() : is_data(below[0]);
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

  // A word above numbers, or above a few classes of which it is none.
  [[nodiscard]] bool has_name(const CsvRow& row, bool is_ordered) const {
    const std::span<const CsvRow> below = sample_.below(row);
    return std::ranges::any_of(used_, [&](std::size_t column) {
      if (is_number(row[column]) || is_missing(row[column]) || parse_truth(row[column])) return false;
      if (std::ranges::binary_search(numeric_, column)) return true;
      std::set<std::string_view> values;
      for (const CsvRow& each : below) values.insert(each[column]);
      return is_ordered && below.size() >= kFewRows && 2 * values.size() <= below.size() &&
             !values.contains(row[column]);
    });
  }

  // Whether the numbers are in an order, or of a size, that those below them are not.
  [[nodiscard]] bool is_series(const CsvRow& row, const NumberRow& numbers) const {
    constexpr std::size_t kTooManyForChance = 6;
    if (!numbers.is_ordered()) return false;
    const std::span<const CsvRow> below = sample_.below(row);
    std::size_t ordered = 0;
    std::size_t even = 0;
    for (const CsvRow& each : below) {
      const NumberRow others(sample_, each);
      ordered += others.is_ordered() ? 1 : 0;
      even += others.is_evenly_spaced() ? 1 : 0;
    }
    if (numbers.is_evenly_spaced() && (numbers.counts_from_zero() || 2 * even < below.size())) return true;
    const auto has_fraction = [&](const CsvRow& each) { return each[numeric_.back()].find_first_of(".,") != kNone; };
    if (numbers.size() == 2 && numbers.counts_from_zero() && !has_fraction(row) &&
        std::ranges::any_of(below, has_fraction)) {
      return true;
    }
    if (numbers.size() >= kTooManyForChance && ordered == 0 && !below.empty()) return true;
    return below.size() >= kFewRows && numbers.lies_far_from(below);
  }

  // Two signs make a header of it, and one a question.
  [[nodiscard]] bool is_numeric_header(const CsvRow& row) const {
    const NumberRow numbers(sample_, row);
    const auto is_called_by = [&](const std::string& name) {  // and cannot be a column's number
      const bool is_place = parse_number(name, '.').value_or(0) <= static_cast<double>(sample_.extent);
      return !is_place && keys_in(row, {column_key(name)}) > 0;
    };
    const std::array signs{is_series(row, numbers), has_name(row, numbers.is_ordered()),
                           std::ranges::any_of(names_, is_called_by)};
    if (std::ranges::count(signs, true) == 1) reject_as_ambiguous(row);
    return std::ranges::count(signs, true) > 1;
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
  const CsvSample& sample_;
  const std::vector<std::string>& names_;
  const std::vector<std::size_t>& used_;
  const std::vector<std::size_t>& numeric_;
};

}  // namespace

const CsvRow* find_header(const std::string& path, const CsvSample& sample, const std::vector<std::string>& names) {
  return HeaderSearch(path, sample, names).find();
}

bool leaves_out_row_names(const CsvSample& sample, const CsvRow& header, bool is_sure) {
  if (header.size() + 1 != sample.size || sample.fits(header) || header.is_comment()) return false;
  const std::span<const CsvRow> below = sample.below(header);
  if (below.empty() || below[0].size() != sample.size) return false;
  for (std::size_t column = 0; column < header.size() && !is_sure && !header.has_quotes(); ++column) {
    if (is_number(header[column])) return false;
  }
  std::set<std::string_view> names;
  bool are_words = true;
  bool count_up = true;
  for (const CsvRow& row : below) {
    if (row.size() != sample.size) continue;
    const bool is_whole = row[0].find_first_not_of("0123456789") == kNone;
    // R tells repeated rows apart as 7 and 7.1, in quotes.
    if (row[0].empty() || !names.insert(row[0]).second || (is_number(row[0]) && !is_whole && !row.has_quotes())) {
      return false;
    }
    are_words = are_words && !is_whole;
    count_up = count_up && (row[0] == std::to_string(names.size()) || row[0] == std::to_string(names.size() - 1));
  }
  if (header.has_quotes() && below[0].has_quotes() && (is_sure || count_up)) return true;
  // A decimal comma makes a row one cell longer, too.
  if (sample.separator == ',' && !are_words) return count_up && header.size() > 1 && names.size() > 2;
  return is_sure || count_up || header.has_quotes();
}

}  // namespace tutti::io
