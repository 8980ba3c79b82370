#include "io/import/csv/import_csv.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "io/files/unicode.h"
#include "io/import/classes.h"
#include "io/import/csv/number_reader.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

// So many rows are checked in full on the first pass, so that a mistake in the flags shows at once.
constexpr std::int64_t kRowsCheckedEarly = 1000;

using Columns = std::vector<std::size_t>;

// What was not asked for comes from the precedent.
CsvImport completed(const Import& import, CsvImport request) {
  if (!import.like()) return request;
  const Precedent& like = *import.like();
  request.features = like.texts("feature_names");
  if (request.features.empty()) like.reject_as_changed("feature_names");
  request.type = like.attribute("type");
  if (request.label.empty() && request.targets.empty()) {
    request.label = like.attribute("label_column");
    request.targets = like.texts("target_names");
  }
  return request;
}

Columns default_features(Import& import, const CsvTable& table, const Columns& taken) {
  Columns features;
  std::vector<bool> is_taken(table.layout().columns.size());
  for (const std::size_t column : taken) is_taken[column] = true;
  for (std::size_t column = 0; column < is_taken.size(); ++column) {
    const auto& [name, is_blank] = table.layout().columns[column];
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
  NumberColumns(Import& import, const CsvTable& table, const CsvNumberReader& numbers, const std::string& dataset,
                Columns columns, const std::string& type)
      : import_(import), table_(table), numbers_(numbers), columns_(std::move(columns)) {
    if (type == "float64") {
      store_as<double>(dataset);
    } else if (type == "int32") {
      store_as<std::int32_t>(dataset);
    } else if (type == "uint8") {
      store_as<std::uint8_t>(dataset);
    } else {
      store_as<float>(dataset);
    }
  }
  NumberColumns(const NumberColumns&) = delete;
  NumberColumns& operator=(const NumberColumns&) = delete;

  void append(const CsvRow& row) { append_(row); }

 private:
  template <class T>
  void store_as(const std::string& dataset) {
    hdf5::Writer::Stream& stream = import_.add_dataset(dataset, {std::ssize(columns_)}, StoredType::of<T>());
    append_ = [this, &stream, values = std::vector<T>(columns_.size())](const CsvRow& row) mutable {
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = narrow<T>(row, columns_[i]);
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
    if (is_whole && static_cast<T>(value) != value && !std::exchange(has_rounded_, true)) {
      import_.note(fmt::format("{}: {} rounds the whole number {}; for ids or times, add --type int32 or float64",
                               table_.where(row, column), StoredType::of<T>().name(), excerpt(row[column])));
    }
    return static_cast<T>(value);
  }

  Import& import_;
  const CsvTable& table_;
  const CsvNumberReader& numbers_;
  Columns columns_;
  std::function<void(const CsvRow&)> append_;
  bool has_rounded_ = false;
};

struct Roles {
  std::optional<std::size_t> label;
  Columns targets;
  Columns features;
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

}  // namespace

void convert(Import& import, const CsvImport& given) {
  const CsvImport request = completed(import, given);
  std::vector<std::string> choices{request.label};
  for (const auto* list : {&request.targets, &request.features, &request.ignored}) {
    choices.insert(choices.end(), list->begin(), list->end());
  }
  CsvTable table(request.path, request.format, choices, import.listener());
  const Roles roles = assign_roles(import, table, request);

  Classes classes(import);
  CsvNumberReader numbers(table, request.keep_missing);
  std::int64_t rows = 0;
  table.for_each_row("checking", [&](const CsvRow& row) {
    if (++rows <= kRowsCheckedEarly || !numbers.knows_mark()) {
      for (const std::size_t column : roles.features) numbers.survey(row, column);
      for (const std::size_t column : roles.targets) numbers.survey(row, column);
    }
    if (roles.label) classes.count(table.text(row, *roles.label), 1, [&] { return table.where(row, *roles.label); });
  });
  numbers.end_survey(import.listener());

  const std::vector<std::string> names = table.names_of(roles.features);
  import.summarize(fmt::format("{} features: {}", format_count(std::ssize(names)), some_of(names)));
  import.writer().write_texts("feature_names", names);
  import.writer().set_attribute("type", request.type.empty() ? "float32" : request.type);
  NumberColumns features(import, table, numbers, "features", roles.features, request.type);
  std::optional<NumberColumns> targets;
  if (!roles.targets.empty()) {
    import.writer().write_texts("target_names", table.names_of(roles.targets));
    targets.emplace(import, table, numbers, "targets", roles.targets,
                    request.type == "float64" ? "float64" : "float32");
  } else if (roles.label) {
    import.writer().set_attribute("label_column", table.name_of(*roles.label));
    classes.begin_labels();
  } else {
    import.note("every column is a feature; to train, name what to predict with --label or --target");
  }
  table.for_each_row("writing", [&](const CsvRow& row) {
    features.append(row);
    if (targets) targets->append(row);
    if (roles.label) classes.append_label(row[*roles.label]);
  });
}

}  // namespace tutti::io
