#include "io/import/legend.h"

#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <array>

#include "io/files/unicode.h"
#include "io/import/column_name.h"
#include "io/import/precedent.h"

namespace tutti::io {
namespace {

bool are_own_numbers(const std::vector<std::string>& classes) {
  std::size_t number = 0;
  return std::ranges::all_of(classes, [&](const std::string& name) { return name == std::to_string(number++); });
}

// Columns without a header are called by their places, among which a label leaves a gap.
bool are_places(const std::vector<std::string>& columns) {
  std::size_t place = 1;
  for (const std::string& name : columns) {
    if (name != std::to_string(place)) ++place;
    if (name != std::to_string(place++)) return false;
  }
  return place <= columns.size() + 2;
}

// Whole numbers stand for themselves, however many of them a file has.
bool is_numbered(const Legend& legend) { return legend.dataset == "labels" && are_own_numbers(legend.names); }

std::string checksum(const Legend& legend) {
  uLong sum = 0;
  for (const std::string& name : is_numbered(legend) ? std::vector<std::string>{} : legend.names) {
    sum = crc32_z(sum, reinterpret_cast<const Bytef*>(name.c_str()), name.size() + 1);
  }
  return fmt::format(" (crc {:08x})", sum);
}

}  // namespace

bool Legend::agrees_with(const std::vector<std::string>& others) const {
  if (dataset != "labels") return names == others;
  const auto [own, other] = std::ranges::mismatch(names, others);
  return own == names.end() || other == others.end();
}

std::string Legend::summary() const { return some_of(names) + checksum(*this); }

bool Legend::has_summary(const std::string& text) const { return text.ends_with(checksum(*this)); }

bool may_have_legend(const std::string& dataset) {
  constexpr std::array kDatasets{"features", "targets", "labels", "images", "tokens", "next"};
  return std::ranges::count(kDatasets, dataset) > 0;
}

std::optional<Legend> read_legend(const std::string& file, const std::string& dataset) {
  const std::string format = Precedent::format_of(file);
  if (format.empty() || format == "numpy" || format == "idx") return std::nullopt;
  const Precedent import(file, format);
  Legend legend{file, dataset, {}, {}};
  if (dataset == "labels") {
    legend.kind = "classes";
    legend.names = import.texts("classes");
  } else if (dataset == "images") {
    legend.kind = "pixels";
    legend.names = {import.attribute("type")};
  } else if (dataset == "tokens" || dataset == "next") {
    legend.kind = "vocabulary";
    legend.names = import.has("vocabulary") ? import.texts("vocabulary") : std::vector<std::string>{"bytes"};
  } else if (dataset == "features" || (dataset == "targets" && import.attribute(Legend::kRenamedAttribute).empty())) {
    legend.kind = "columns";
    legend.names = import.texts(dataset == "features" ? "feature_names" : "target_names");
    for (std::string& name : legend.names) name = column_key(name);
    if (!import.attribute(Legend::kWidthAttribute).empty() || are_places(legend.names)) {
      // Only the categories are left to go by.
      for (std::string& name : legend.names) name.erase(0, name.find('='));
      if (dataset != "features" || !import.has(Legend::kSourcesDataset)) legend.names.clear();
    }
  }
  return legend.names.empty() ? std::nullopt : std::optional(std::move(legend));
}

}  // namespace tutti::io
