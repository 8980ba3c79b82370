#include "io/import/csv/import_csv.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "io/files/file_list.h"
#include "io/files/unicode.h"
#include "io/import/column_name.h"
#include "io/import/csv/categories.h"
#include "io/import/csv/label_column.h"
#include "io/import/csv/number_reader.h"
#include "io/import/legend.h"
#include "io/import/number.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

// So many rows are checked in full on the first pass, so that a mistake in the flags shows at once.
constexpr std::int64_t kRowsCheckedEarly = 1000;

using Columns = std::vector<std::size_t>;

// What was not asked for comes from the precedent.
CsvImport completed(const Import& import, CsvImport request) {
  request.format.keeps_empty_rows = request.keep_missing;
  if (!import.like()) return request;
  const Precedent& like = *import.like();
  request.features = Categories::columns_of(like);
  request.type = like.attribute("type");
  if (request.type == "float32") request.type.clear();  // which this table may outgrow
  if (request.label.empty() && request.targets.empty()) {
    request.label = like.attribute("label_column");
    request.targets = like.texts("target_names");
  }
  return request;
}

// Then any float holds it, and it need not be parsed to tell.
bool has_few_digits(std::string_view cell) {
  int digits = 0;
  for (const char c : cell) {
    if (c == 'e' || c == 'E') return false;
    digits += c >= '0' && c <= '9' ? 1 : 0;
  }
  return digits <= std::numeric_limits<float>::digits10;
}

bool are_numbers(const std::vector<std::string>& names) {
  return std::ranges::all_of(names, [](const std::string& name) { return is_number(name); });
}

// A table to predict on lacks the precedent's label or targets. Without a header, its other columns then move up.
void allow_for_no_labels(const Precedent& like, const CsvTable& table, CsvImport& request) {
  if (request.label.empty() && request.targets.empty()) return;
  const std::size_t width = table.layout().columns.size();
  const auto is_there = [&](const std::string& name) { return table.has_column(name); };
  if (table.layout().header_line == 0 && width == request.features.size() && are_numbers(request.features)) {
    std::vector<std::string> in_order = request.features;
    std::ranges::sort(in_order, naturally_before);
    for (std::string& place : request.features) {
      place = std::to_string(std::ranges::lower_bound(in_order, place, naturally_before) - in_order.begin() + 1);
    }
  } else if (const std::string before = like.attribute(Legend::kWidthAttribute);
             !before.empty() && before != std::to_string(width)) {
    reject(
        "'{}' has {} columns, but the table of --like '{}' had {} and no header to find them by. Give it those, or the "
        "{} features alone",
        request.path, width, like.path(), before, request.features.size());
  } else if (is_there(request.label) || std::ranges::any_of(request.targets, is_there)) {
    return;
  }
  request.label.clear();
  request.targets.clear();
}

Columns default_features(Import& import, const CsvTable& table, const Columns& taken) {
  Columns features;
  std::vector<bool> is_taken(table.layout().columns.size());
  for (const std::size_t column : taken) is_taken[column] = true;
  for (std::size_t column = 0; column < is_taken.size(); ++column) {
    const auto& [name, is_blank, is_numeric] = table.layout().columns[column];
    const bool has_header = table.layout().header_line > 0;
    if (is_taken[column]) continue;
    if (has_header && name.empty() && is_blank) continue;
    if (has_header && column == 0 && (name.empty() || name == "Unnamed: 0")) {
      import.note("left out column 1, which has no name and so is taken for a row index; --features can include it");
    } else {
      features.push_back(column);
    }
  }
  return features;
}

// Some columns of a table, on their way into one dataset.
class NumberColumns {
 public:
  // Without a `type`, it is the smaller float that keeps every number as it was written.
  NumberColumns(Import& import, const CsvTable& table, CsvNumberReader& numbers, std::string dataset, Columns columns,
                std::string type, Categories* categories = nullptr)
      : import_(import),
        table_(table),
        numbers_(numbers),
        dataset_(std::move(dataset)),
        columns_(std::move(columns)),
        categories_(categories),
        may_round_(!type.empty()),
        type_(std::move(type)) {
    for (const std::size_t column : columns_) widths_.push_back(categories == nullptr ? 0 : categories->count(column));
  }
  NumberColumns(const NumberColumns&) = delete;
  NumberColumns& operator=(const NumberColumns&) = delete;

  // The first pass.
  void survey(const CsvRow& row) {
    const bool seeks_type_alone = ++rows_ > kRowsCheckedEarly && numbers_.knows_mark();
    if (seeks_type_alone && !type_.empty()) return;
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      const std::size_t column = columns_[i];
      if (widths_[i] > 0 || (seeks_type_alone && has_few_digits(row[column]))) continue;
      if (const double value = numbers_.survey(row, column); !type_.empty() || fits_float(value)) continue;
      type_ = "float64";
      import_.note(fmt::format("{}: float32 cannot hold {}, so the {} are float64", table_.where(row, column),
                               excerpt(row[column]), dataset_));
    }
  }

  // Gives the type.
  std::string begin() {
    if (type_ == "float64") {
      store_as<double>();
    } else if (type_ == "int32") {
      store_as<std::int32_t>();
    } else if (type_ == "uint8") {
      store_as<std::uint8_t>();
    } else {
      store_as<float>();
    }
    return type_.empty() ? "float32" : type_;
  }

  void append(const CsvRow& row) { append_(row); }

 private:
  template <class T>
  void store_as() {
    std::int64_t width = 0;
    for (const std::size_t each : widths_) width += std::max<std::int64_t>(static_cast<std::int64_t>(each), 1);
    hdf5::Writer::Stream& stream = import_.add_dataset(dataset_, {width}, StoredType::of<T>());
    append_ = [this, &stream, values = std::vector<T>()](const CsvRow& row) mutable {
      values.clear();
      for (std::size_t i = 0; i < columns_.size(); ++i) {
        if (widths_[i] == 0) {
          values.push_back(narrow<T>(row, columns_[i]));
          continue;
        }
        values.resize(values.size() + widths_[i]);
        if (const auto place = categories_->place_of(row, columns_[i])) values[values.size() - widths_[i] + *place] = 1;
      }
      stream.append(values);
    };
  }

  template <class T>
  T narrow(const CsvRow& row, std::size_t column) {
    const double value = numbers_.read(row, column);
    const bool is_whole = value == std::trunc(value);
    if (value < std::numeric_limits<T>::lowest() || value > std::numeric_limits<T>::max() ||
        (std::is_integral_v<T> && !is_whole)) {
      reject("{}: {} cannot be stored as {}. Add --type float64", table_.where(row, column), excerpt(row[column]),
             StoredType::of<T>().name());
    }
    if (!may_round_ && is_rounded_whole_number(row[column], value)) {
      reject(
          "{}: even float64 cannot keep the digits of {}. Subtract a starting value, leave the column out with "
          "--ignore, or round it with --type float64",
          table_.where(row, column), excerpt(row[column]));
    }
    if (may_round_ && is_whole && static_cast<T>(value) != value && !std::exchange(has_rounded_, true)) {
      import_.note(fmt::format("{}: {} rounds the whole number {}; without --type, it is kept",
                               table_.where(row, column), StoredType::of<T>().name(), excerpt(row[column])));
    }
    return static_cast<T>(value);
  }

  Import& import_;
  const CsvTable& table_;
  CsvNumberReader& numbers_;
  std::string dataset_;
  Columns columns_;
  Categories* categories_;
  std::vector<std::size_t> widths_;  // the count of each column's categories, or 0
  bool may_round_;
  std::string type_;
  std::int64_t rows_ = 0;
  std::function<void(const CsvRow&)> append_;
  bool has_rounded_ = false;
};

struct Roles {
  std::optional<std::size_t> label;
  Columns targets;
  Columns features;
  Columns categorical;
};

Roles assign_roles(Import& import, const CsvTable& table, const CsvImport& request) {
  Roles roles;
  roles.targets = table.columns(request.targets, "--target");
  Columns taken = roles.targets;
  if (!request.label.empty()) taken.push_back(roles.label.emplace(table.column(request.label, "--label")));
  const Columns ignored = table.columns(request.ignored, "--ignore");
  taken.insert(taken.end(), ignored.begin(), ignored.end());

  roles.features = table.columns(request.features, import.like() ? "--like needs the column" : "--features");
  if (request.features.empty()) roles.features = default_features(import, table, taken);
  roles.categorical = table.columns(request.categorical, "--categorical");
  for (const std::size_t column : roles.categorical) {
    if (std::ranges::count(roles.features, column) == 0) roles.features.push_back(column);
  }
  std::ranges::sort(taken);
  std::erase_if(roles.features, [&](std::size_t column) { return std::ranges::binary_search(taken, column); });
  if (roles.features.empty()) {
    reject("'{}' has no column left for the features. If it has more than {}, name its separator with --separator",
           request.path, table.layout().columns.size());
  }
  if (import.like() && roles.features.size() != request.features.size()) {
    reject("a column cannot be the label or a target here, and a feature in --like '{}'", import.like()->path());
  }
  return roles;
}

// The user may name other targets than the precedent's. They stand for those, unless they are the same in another
// order.
void write_target_names(Import& import, const std::vector<std::string>& names) {
  import.writer().write_texts("target_names", names);
  if (!import.like()) return;
  const std::vector<std::string> before = import.like()->texts("target_names");
  if (before.size() != names.size()) return;
  std::map<std::string, std::size_t> places;
  for (const std::string& name : before) places.emplace(column_key(name), places.size());
  std::size_t renamed = 0;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const auto place = places.find(column_key(names[i]));
    if (place != places.end() && place->second != i) return;
    renamed += place == places.end() ? 1 : 0;
  }
  if (renamed > 0) import.writer().set_attribute(Legend::kRenamedAttribute, "yes");
}

}  // namespace

void convert(Import& import, const CsvImport& given) {
  CsvImport request = completed(import, given);
  std::vector<std::string> choices{request.label};
  for (const auto* list : {&request.targets, &request.features, &request.categorical, &request.ignored}) {
    choices.insert(choices.end(), list->begin(), list->end());
  }
  CsvTable table(request.path, request.format, choices, import.listener());
  if (import.like() && given.label.empty() && given.targets.empty())
    allow_for_no_labels(*import.like(), table, request);
  const Roles roles = assign_roles(import, table, request);

  Categories categories(import, table, roles.features, roles.categorical);
  CsvNumberReader numbers(table, request.keep_missing);
  NumberColumns features(import, table, numbers, "features", roles.features, request.type, &categories);
  std::optional<NumberColumns> targets;
  if (!roles.targets.empty()) {
    targets.emplace(import, table, numbers, "targets", roles.targets, request.type == "float64" ? "float64" : "");
  }
  std::optional<LabelColumn> labels;
  if (roles.label) labels.emplace(import, table, *roles.label, request.keep_missing);
  table.for_each_row("checking", [&](const CsvRow& row) {
    features.survey(row);
    if (targets) targets->survey(row);
    if (labels) labels->count(row);
  });
  numbers.end_survey(import.listener());

  const std::vector<std::string> names = categories.write_names();
  import.summarize(fmt::format("{} features: {}", format_count(std::ssize(names)), some_of(names)));
  import.writer().set_attribute("type", features.begin());
  if (table.layout().header_line == 0) {
    import.writer().set_attribute(Legend::kWidthAttribute, std::to_string(table.layout().columns.size()));
  }
  if (targets) {
    write_target_names(import, table.names_of(roles.targets));
    targets->begin();
  } else if (labels) {
    labels->begin();
  } else if (!import.like()) {
    import.note("every column is a feature; to train, name what to predict with --label or --target");
  }
  table.for_each_row("writing", [&](const CsvRow& row) {
    features.append(row);
    if (targets) targets->append(row);
    if (labels) labels->append(row);
  });
  categories.note_unknown();
}

}  // namespace tutti::io
