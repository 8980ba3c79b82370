#include "io/import/csv/sample.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "io/import/column_name.h"
#include "io/import/number.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

constexpr std::size_t kSampleRows = 400;
constexpr std::size_t kSampleBytes = std::size_t{16} << 20U;

void find_kinds_of_columns(CsvSample& sample) {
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
    if (present > 0) sample.used.push_back(column);
    if (2 * numbers > present) sample.numeric.push_back(column);
  }
}

}  // namespace

CsvSample::CsvSample(const std::string& path, const CsvOptions& options, char separator, std::int64_t first_line)
    : separator(separator) {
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
  const bool all_comments = std::ranges::all_of(rows, &CsvRow::is_comment);
  for (const CsvRow& row : rows) {
    if (row.is_comment() && !all_comments) continue;
    const std::size_t count = ++counts[row.size()];
    if (count > votes || (count == votes && row.size() > size)) std::tie(size, votes) = std::pair(row.size(), count);
  }
  for (const CsvRow& row : rows) extent = std::max(extent, row.size() == size ? row.extent() : 0);
  find_kinds_of_columns(*this);
}

std::set<std::string> keys_of(const std::vector<std::string>& names) {
  std::set<std::string> keys;
  for (const std::string& name : names) {
    if (!is_number(name)) keys.insert(column_key(name));
  }
  return keys;
}

std::size_t keys_in(const CsvRow& row, const std::set<std::string>& keys) {
  std::set<std::string> found;
  for (std::size_t column = 0; column < row.size() && !keys.empty(); ++column) {
    if (std::string key = column_key(row[column]); keys.contains(key)) found.insert(std::move(key));
  }
  return found.size();
}

}  // namespace tutti::io
