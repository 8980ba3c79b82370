#include "io/import/csv/categories.h"

#include <algorithm>
#include <array>

#include "io/files/file_list.h"
#include "io/files/unicode.h"
#include "io/import/classes.h"
#include "io/import/legend.h"
#include "io/import/number.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

constexpr std::size_t kMostCategories = 10'000;
constexpr std::size_t kMostCategoriesUnasked = 100;

struct EndOfPass {};

// Such as "12 kg", "<5", "$3", "2018-01-01" or "inf": more likely a quantity that needs mending.
bool is_like_a_quantity(std::string_view cell) {
  const std::string text = lower_case(cell);
  const bool has_digit = text.find_first_of("0123456789") != std::string::npos;
  return (has_digit && (text[0] < 'a' || text[0] > 'z')) || text.starts_with('#') || text.ends_with("inf") ||
         text.ends_with("infinity");
}

// One name for what programs spell in several ways: True and TRUE, or 07, 7 and 7.0. But 3.10 is not 3.1, and 1,000
// may be a thousand.
std::string category_name(std::string_view cell) {
  if (const std::optional<bool> truth = parse_truth(cell)) return *truth ? "true" : "false";
  const std::size_t sign = cell.starts_with('-') ? 1 : 0;
  const std::size_t end = std::min(cell.find_first_not_of("0123456789", sign), cell.size());
  constexpr std::array kNoFractions{"", ".0", ",0", ".00", ",00"};
  if (end == sign || std::ranges::count(kNoFractions, cell.substr(end)) == 0) return composed(cell);
  const std::size_t first = std::min(cell.find_first_not_of('0', sign), end - 1);
  return std::string(cell.substr(0, sign)).append(cell.substr(first, end - first));
}

bool is_word(const std::string& name) { return !is_missing(name) && !parse_truth(name); }

}  // namespace

Categories::Categories(Import& import, CsvTable& table, std::vector<std::size_t> features,
                       const std::vector<std::size_t>& named)
    : import_(import), table_(table), features_(std::move(features)) {
  import.like() ? take_from(*import.like()) : collect(named);
  for (auto& [index, column] : columns_) {
    for (std::size_t place = 0; place < column.names.size(); ++place) column.places[column.names[place]] = place;
  }
}

std::vector<std::string> Categories::columns_of(const Precedent& like) {
  const std::vector<std::string> names = like.texts("feature_names");
  const std::vector<std::string> sources =
      like.has(Legend::kSourcesDataset) ? like.texts(Legend::kSourcesDataset) : names;
  if (names.empty() || sources.size() != names.size()) like.reject_as_changed("feature_names");
  std::vector<std::string> columns;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i] != sources[i] && !names[i].starts_with(sources[i] + "=")) like.reject_as_changed("feature_names");
    if (i == 0 || names[i] == sources[i] || sources[i] != sources[i - 1]) columns.push_back(sources[i]);
  }
  return columns;
}

void Categories::take_from(const Precedent& like) {
  const std::vector<std::string> names = like.texts("feature_names");
  const std::vector<std::string> sources = like.texts(Legend::kSourcesDataset);
  for (std::size_t i = 0, feature = 0; i < sources.size(); ++i) {
    if (i > 0 && (names[i] == sources[i] || sources[i] != sources[i - 1])) ++feature;
    if (names[i] != sources[i]) columns_[features_.at(feature)].names.push_back(names[i].substr(sources[i].size() + 1));
  }
}

void Categories::collect(const std::vector<std::size_t>& named) {
  for (const std::size_t index : features_) {
    const bool is_named = std::ranges::count(named, index) > 0;
    if (is_named || !table_.layout().columns[index].is_numeric) columns_[index].is_named = is_named;
  }
  if (columns_.empty()) return;
  std::size_t rows = 0;
  try {
    table_.for_each_row("finding categories", [&](const CsvRow& row) {
      ++rows;
      if (!collect_row(row)) throw EndOfPass{};  // NOLINT(hicpp-exception-baseclass)
    });
  } catch (const EndOfPass&) {
    return;
  }
  for (auto entry = columns_.begin(); entry != columns_.end();) {
    auto& [index, column] = *entry;
    for (const auto& [name, unused] : column.places) column.names.push_back(name);
    std::ranges::sort(column.names, naturally_before);
    if (!column.is_named && (2 * column.names.size() > rows || std::ranges::none_of(column.names, is_word))) {
      entry = columns_.erase(entry);
      continue;
    }
    if (std::ranges::count(features_, index) > 1) {
      reject("the column {} is among the features twice. List it once", excerpt(table_.name_of(index)));
    }
    if (!column.is_named) {
      import_.note(fmt::format("took the column {} for categories: {}; --ignore leaves it out",
                               excerpt(table_.name_of(index)), some_of(column.names)));
    }
    if (const std::vector<std::string> alike = lookalikes_among(column.names); !alike.empty()) {
      import_.note("these categories differ only in spelling, and stay apart: " + some_of(alike));
    }
    ++entry;
  }
}

// Gives whether any column is still worth the pass.
bool Categories::collect_row(const CsvRow& row) {
  for (auto entry = columns_.begin(); entry != columns_.end();) {
    auto& [index, column] = *entry;
    const bool is_new =
        !column.places.contains(row[index]) && column.places.emplace(category_name(row[index]), 0).second;
    if (column.places.size() > kMostCategories) {
      reject("{}: more than {} categories, the limit. Leave a column of ids out with --ignore",
             table_.where(row, index), format_count(kMostCategories));
    }
    const bool is_out =
        is_new && !column.is_named && (column.places.size() > kMostCategoriesUnasked || is_like_a_quantity(row[index]));
    entry = is_out ? columns_.erase(entry) : std::next(entry);
  }
  return !columns_.empty();
}

std::size_t Categories::count(std::size_t column) const {
  const auto found = columns_.find(column);
  return found == columns_.end() ? 0 : found->second.names.size();
}

std::optional<std::size_t> Categories::place_of(const CsvRow& row, std::size_t column) {
  Column& own = columns_.at(column);
  auto found = own.places.find(row[column]);
  if (found == own.places.end()) found = own.places.find(category_name(row[column]));
  if (found != own.places.end()) return found->second;
  const std::string cell = fmt::format("{}: the category {}", table_.where(row, column), excerpt(row[column]));
  if (!import_.like()) reject("{} is new: the input changed while it was read", cell);
  if (own.unknown_rows++ == 0) own.first_unknown = cell;
  return std::nullopt;
}

std::vector<std::string> Categories::write_names() {
  std::vector<std::string> names;
  std::vector<std::string> sources;
  for (const std::size_t index : features_) {
    const std::string source = table_.name_of(index);
    if (count(index) == 0) names.push_back(source);
    for (std::size_t place = 0; place < count(index); ++place) {
      names.push_back(fmt::format("{}={}", source, columns_.at(index).names[place]));
    }
    sources.resize(names.size(), source);
  }
  import_.writer().write_texts("feature_names", names);
  if (!columns_.empty()) import_.writer().write_texts(Legend::kSourcesDataset, sources);
  return names;
}

void Categories::note_unknown() const {
  for (const auto& [index, column] : columns_) {
    if (column.unknown_rows == 0) continue;
    import_.note(
        fmt::format("{} is not in the file of --like, so all its column's features are 0; such rows in all: {}",
                    column.first_unknown, format_count(column.unknown_rows)));
  }
}

}  // namespace tutti::io
