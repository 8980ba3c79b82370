#include "io/import/csv/number_reader.h"

#include <limits>

#include "io/files/unicode.h"
#include "io/import/listener.h"
#include "io/import/number.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

const char* name_of(char mark) { return mark == '.' ? "point" : "comma"; }

}  // namespace

CsvNumberReader::CsvNumberReader(const CsvTable& table, bool keep_missing)
    : table_(table), keep_missing_(keep_missing), mark_(table.options().decimal_mark), evidence_("--decimal") {}

double CsvNumberReader::survey(const CsvRow& row, std::size_t column) {
  const std::string_view cell = row[column];
  if (mark_ || cell.find_first_of(".,") == std::string_view::npos) return read(row, column);
  const std::optional<double> point = parse_number(cell, '.');
  const std::optional<double> comma = parse_number(cell, ',');
  if (!point && !comma) return read_word(row, column);
  if (!point || !comma) {
    mark_ = point ? '.' : ',';
    evidence_ = fmt::format("{} on line {}", excerpt(cell), row.line(column));
    return read(row, column);
  }
  const bool has_comma = cell.find(',') != std::string_view::npos;
  if (open_question_.empty() || (has_comma && !question_has_comma_)) {
    open_question_ = fmt::format("{}: {} may be {} or {}", table_.where(row, column), excerpt(cell), *point, *comma);
    question_has_comma_ = has_comma;
  }
  return *point;
}

void CsvNumberReader::end_survey(ImportListener& listener) {
  if (mark_) return;
  mark_ = '.';
  if (open_question_.empty()) return;
  // Where decimal commas are the custom, files have semicolons or tabs between their cells.
  const char separator = table_.layout().separator;
  if (question_has_comma_ || separator == ';') {
    reject("{}, and no other number in the file tells which. Add --decimal point or --decimal comma", open_question_);
  }
  if (separator == '\t') listener.on_note(open_question_ + "; took the first. For the second, add --decimal comma");
}

double CsvNumberReader::read(const CsvRow& row, std::size_t column) const {
  const std::optional<double> value = parse_number(row[column], mark_.value_or('.'));
  return value ? *value : read_word(row, column);
}

double CsvNumberReader::read_word(const CsvRow& row, std::size_t column) const {
  const std::string_view cell = row[column];
  if (const std::optional<bool> truth = parse_truth(cell)) return *truth ? 1 : 0;
  if (keep_missing_ && is_missing(cell)) return std::numeric_limits<double>::quiet_NaN();

  const std::string where = table_.where(row, column);
  if (is_missing(cell)) {
    reject("{}: {}. Fill it in, leave the column out with --ignore, or store NaN for it with --keep-missing", where,
           cell.empty() ? "the cell is empty" : excerpt(cell) + " marks a missing value");
  }
  if (mark_ && is_number(cell)) {
    reject("{}: {} does not agree with the decimal {} of {}. Write all numbers one way", where, excerpt(cell),
           name_of(*mark_), evidence_);
  }
  const bool is_first = row.line() == table_.layout().data_line;
  reject("{}: {} is not a finite number. {}", where, excerpt(cell),
         is_first
             ? "Name a column of classes with --label and inputs that are categories with --categorical, and leave "
               "others out with --ignore. If this line is not data, give --header-line and --data-line"
             : "Correct it, name a column of categories with --categorical, or leave it out with --ignore");
}

}  // namespace tutti::io
