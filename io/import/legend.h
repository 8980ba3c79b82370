#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tutti::io {

// What the numbers of an imported dataset stand for. Files that were imported apart may differ in it.
struct Legend {
  // Attributes of a file whose names of columns say nothing.
  static constexpr const char* kWidthAttribute = "columns_without_header";
  static constexpr const char* kRenamedAttribute = "targets_renamed";
  // Where there are categories: the column that each feature came from.
  static constexpr const char* kSourcesDataset = "feature_columns";

  std::string file;
  std::string dataset;
  std::string kind;  // for messages: "classes"
  std::vector<std::string> names;

  // Whether each number that both have means the same.
  [[nodiscard]] bool agrees_with(const std::vector<std::string>& others) const;

  // One line: the first names, and a checksum of all.
  [[nodiscard]] std::string summary() const;
  [[nodiscard]] bool has_summary(const std::string& text) const;
};

// Whether an importer gives a dataset of this name a legend.
bool may_have_legend(const std::string& dataset);

// None for another program's file, and for the columns of a table without a header.
std::optional<Legend> read_legend(const std::string& file, const std::string& dataset);

}  // namespace tutti::io
