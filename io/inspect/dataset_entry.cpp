#include "io/inspect/dataset_entry.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "io/formats/reader/coordinates.h"
#include "io/inspect/pairing.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

constexpr double kMostChunksCounted = 200'000;
constexpr std::int64_t kLongestClock = std::int64_t{1} << 23U;

bool has_few_chunks(const DatasetEntry& entry) {
  double chunks = 1;
  for (std::size_t axis = 0; axis < entry.chunk.size(); ++axis) {
    chunks *= static_cast<double>(ceil_div(entry.shape[axis], entry.chunk[axis]));
  }
  return chunks <= kMostChunksCounted;
}

// As training sees it: with the records that it lacks, and with texts in place of letters.
void describe_variable(const StoredArray& array, DatasetEntry& entry, VariableEntry& variable) {
  const Scalar& scalar = array.record.scalar;
  entry.shape = array.extent;
  entry.chunk = array.chunk;
  entry.dimensions = array.dimensions;
  entry.value_bytes = std::max(array.record.bytes, scalar.bytes);
  entry.has_holes = array.extent != array.shape;
  variable.shape = concatenate(array.shape, array.inner_shape);
  for (Shape* shape : {&entry.shape, &entry.chunk, &variable.shape}) {
    if (array.ends_in_letters && !shape->empty()) shape->pop_back();
  }
  variable.enum_size = std::ssize(array.enum_names);
  variable.kind = scalar.is_text() || variable.enum_size > 0 ? VariableEntry::Kind::names
                  : scalar.kind == Scalar::Kind::floating    ? VariableEntry::Kind::real
                                                             : VariableEntry::Kind::integer;
  if (scalar.kind == Scalar::Kind::unsigned_integer && variable.type.starts_with("int")) variable.type.insert(0, "u");
  variable.is_ragged = array.is_ragged();
  variable.packing = array.packing;
}

void describe_role(const Attributes& attributes, DatasetEntry& entry) {
  const std::string name = entry.path.substr(entry.path.rfind('/') + 1);
  entry.is_axis = text_attribute(attributes, "CLASS") == "DIMENSION_SCALE" || entry.dimensions == std::vector{name};
  for (const char* key : {"coordinates", "bounds", "climatology", "grid_mapping"}) {
    std::istringstream words(text_attribute(attributes, key));
    for (std::string word; words >> word;) entry.companions.push_back(word);
  }
}

}  // namespace

std::string without_label(std::string message, const ArrayFile& file, const std::string& path) {
  const std::string label = fmt::format("'{}', dataset '{}'", file.path(), path);
  if (!message.starts_with(label)) return message;
  return message[label.size()] == ' ' ? message.replace(0, label.size(), "it") : message.erase(0, label.size() + 2);
}

DatasetEntry describe_dataset(ArrayFile& file, const std::string& path) {
  DatasetEntry entry;
  entry.path = path;
  try {
    Outline outline = file.outline(path);
    entry.shape = outline.shape;
    entry.layout = std::move(outline.layout);
    entry.filters = std::move(outline.filters);
    for (const Outline::Member& member : outline.members) {
      VariableEntry& variable = entry.variables.emplace_back();
      variable.member = member.name;
      variable.shape = concatenate(outline.shape, member.inner_shape);
      variable.type = member.type;
    }
    if (std::ranges::none_of(outline.members, &Outline::Member::is_readable)) return entry;
    for (std::size_t i = 0; i < outline.members.size(); ++i) {
      if (!outline.members[i].is_readable) continue;
      describe_variable(file.describe(path, outline.members[i].name, false), entry, entry.variables[i]);
    }
    describe_role(file.attributes(path), entry);
    entry.has_holes = entry.has_holes || (has_few_chunks(entry) && file.has_holes(path));
  } catch (const InputError& error) {
    entry.problem = without_label(error.what(), file, path);
    if (entry.variables.empty()) entry.variables.emplace_back().type = "unknown";
  }
  return entry;
}

void read_clock(ArrayFile& file, const std::string& path, DatasetEntry& entry) try {
  if (!entry.problem.empty() || entry.variables.size() != 1) return;
  const VariableEntry& variable = entry.variables[0];
  if (variable.kind == VariableEntry::Kind::other || variable.is_ragged || !variable.member.empty() ||
      variable.shape.size() != 1 || variable.shape[0] > kLongestClock || !has_few_chunks(entry)) {
    return;
  }
  const std::string name = entry.path.substr(entry.path.rfind('/') + 1);
  const bool is_called_time = is_name_of_time(name);
  if (variable.kind == VariableEntry::Kind::names && (variable.enum_size > 0 || !is_called_time)) return;
  const StoredArray array = file.describe(path);
  if (const std::optional<Times> times = read_times(file, array)) {
    entry.clock = {times->calendar, {}};
    for (const Instant instant : times->instants) {
      if (instant != Times::kMissing) entry.clock->ticks.push_back(static_cast<double>(instant));
    }
  } else if (is_called_time && variable.kind != VariableEntry::Kind::names) {
    entry.clock = {std::nullopt, read_numbers(array)};
    std::erase_if(entry.clock->ticks, [](double tick) { return !std::isfinite(tick); });
    if (name == "t" && !std::ranges::is_sorted(entry.clock->ticks)) entry.clock.reset();  // a temperature
  }
} catch (const InputError& error) {
  entry.problem = without_label(error.what(), file, path);
}

}  // namespace tutti::io
