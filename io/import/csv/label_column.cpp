#include "io/import/csv/label_column.h"

#include <algorithm>

#include "io/files/unicode.h"
#include "io/import/number.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

// No program spells a gap so, while "none" and "mild", or "Na" and "K", are common classes.
bool is_word_among_words(std::string_view label) { return label == "none" || label == "Na"; }

}  // namespace

LabelColumn::LabelColumn(Import& import, const CsvTable& table, std::size_t column, bool keep_missing)
    : import_(import), table_(table), column_(column), keep_missing_(keep_missing), classes_(import) {}

void LabelColumn::reject_gap(std::string_view label, const std::string& where) {
  if (label.empty()) reject("{}: the cell is empty. Fill it in, or remove the row", where);
  reject("{0}: {1} marks a missing label. Fill it in, or remove the row; if it names a class, add --class={1}", where,
         excerpt(label));
}

void LabelColumn::count(const CsvRow& row) {
  const std::string_view label = row[column_];
  const auto where = [&] { return table_.where(row, column_); };
  if (!is_missing(label) || classes_.has(label) ||
      (!label.empty() && std::ranges::count(table_.options().classes, label) > 0)) {
    has_words_ = has_words_ || !is_number(label);
    classes_.count(label, 1, where);
    return;
  }
  if (!keep_missing_ && label != "-" && !is_word_among_words(label)) reject_gap(label, where());
  if (Mark& mark = marks_[std::string(label)]; mark.rows++ == 0) mark.first_place = where();
}

void LabelColumn::begin() {
  for (auto entry = marks_.begin(); entry != marks_.end();) {
    const std::string& label = entry->first;
    const Mark& mark = entry->second;
    if ((label == "-" && classes_.has("+")) || (is_word_among_words(label) && has_words_)) {
      classes_.count(label, mark.rows, [&] { return mark.first_place; });
      entry = marks_.erase(entry);
      continue;
    }
    if (!keep_missing_) reject_gap(label, mark.first_place);
    import_.note(fmt::format("{}: stored NaN for the label {}; such rows in all: {}", mark.first_place, excerpt(label),
                             format_count(mark.rows)));
    ++entry;
  }
  import_.writer().set_attribute("label_column", table_.name_of(column_));
  classes_.begin_labels(!marks_.empty());
}

void LabelColumn::append(const CsvRow& row) {
  if (marks_.contains(row[column_])) return classes_.append_gap();
  classes_.append_label(row[column_]);
}

}  // namespace tutti::io
