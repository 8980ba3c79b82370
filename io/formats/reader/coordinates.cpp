#include "io/formats/reader/coordinates.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "io/formats/reader/array_reader.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

constexpr std::int64_t kMostValuesReadWhole = std::int64_t{1} << 32;

// Calls visit(value) for all of them, with null for one that was never written.
template <class Visit>
void for_each_value(const StoredArray& array, Visit visit) {
  constexpr std::int64_t kPieceBytes = 1 << 20;
  if (array.is_ragged()) reject("{} is ragged, but must hold single values", array.label());
  Shape shape = concatenate(array.shape, array.inner_shape);
  if (array.ends_in_letters) shape.pop_back();
  const std::int64_t count = element_count(shape);
  if (count == 0 || element_count(array.shape) == 0) return;
  if (count > kMostValuesReadWhole) reject("{} is read whole, so it may have at most 2^32 values", array.label());

  ArrayReader reader;
  Box box = whole(array);
  const bool has_rows = shape.size() > array.inner_shape.size();
  const std::int64_t rows = has_rows ? shape[0] : 1;
  const std::int64_t chunk_rows = array.chunk.empty() ? 1 : array.chunk[0];
  const std::int64_t step = round_up(ceil_div(kPieceBytes, bytes_of(array, box) / rows), chunk_rows);
  for_each_piece({0, rows}, step, [&](Range piece) {
    if (has_rows) box[0] = piece;
    const Values values = reader.read(array, box, has_rows ? std::optional<std::size_t>(0) : std::nullopt);
    const std::byte* place = values.first;
    Coordinates index{};
    for (std::int64_t left = count / rows * piece.size(); left > 0; --left) {
      visit(values.holes != nullptr && values.holes->has(place) ? nullptr : place);
      for (std::size_t axis = shape.size(); axis-- > 0 && left > 1;) {
        place += values.strides[axis];
        if (++index[axis] < shape[axis]) break;
        place -= std::exchange(index[axis], 0) * values.strides[axis];
      }
    }
  });
}

void require_numbers(const StoredArray& array) {
  if (array.record.scalar.is_text()) reject("{} holds text, but must hold numbers", array.label());
}

// NaN if it is missing.
double stored_number(const StoredArray& array, const std::byte* place) {
  double number = std::nan("");
  if (place != nullptr) widen(array.record.scalar, place, 0, 1, &number);
  array.packing.mask({&number, 1});
  return number;
}

std::optional<Times> times_in_texts(const StoredArray& array) {
  constexpr std::size_t kShortestDate = 7;  // "2018-01". A shorter text, or one without a dash, is more likely an id
  Times times{Calendar::proleptic_gregorian, {}};
  for (const std::string& text : read_texts(array)) {
    const bool may_be_date = text.size() >= kShortestDate && text[4] == '-';
    const std::optional<Instant> instant = may_be_date ? parse_instant(text, times.calendar) : std::nullopt;
    if (!instant && !text.empty()) return std::nullopt;
    times.instants.push_back(instant.value_or(Times::kMissing));
  }
  const bool has_any = std::ranges::count(times.instants, Times::kMissing) < std::ssize(times.instants);
  return has_any ? std::optional(times) : std::nullopt;
}

std::vector<std::string> listed_coordinates(ArrayFile& file, const StoredArray& array) {
  std::vector<std::string> names;
  std::istringstream words(text_attribute(file.attributes(array.name), "coordinates"));
  for (std::string word; words >> word;) {
    if (const std::optional<std::string> name = file.find_near(array.name, word)) names.push_back(*name);
  }
  return names;
}

bool counts_time(ArrayFile& file, const std::string& name) { return has_time_units(file.attributes(name)); }

// WRF, MPAS, Anemoi and others store dates that nothing points to. A dataset `time` is for the caller to prefer.
std::optional<std::string> find_dates_beside(ArrayFile& file, const StoredArray& array, std::size_t axis) {
  const std::string group = array.name.substr(0, array.name.rfind('/') + 1);
  if (file.kind_of(group + "time") == ArrayFile::Kind::array) return std::nullopt;
  for (const char* name : {"Times", "xtime", "times", "dates", "datetime", "timestamp", "timestamps", "valid_time"}) {
    if (file.kind_of(group + name) != ArrayFile::Kind::array) continue;
    const Outline outline = file.outline(group + name);
    if (outline.members.size() != 1 || !outline.members[0].name.empty() || !outline.members[0].is_readable) continue;
    const StoredArray dates = file.describe(group + name);
    const bool runs_along =
        dates.shape.size() == (dates.ends_in_letters ? 2 : 1) && dates.shape[0] == array.shape[axis] &&
        (dates.dimensions.empty() || array.dimensions.empty() || dates.dimensions[0] == array.dimensions[axis]);
    if (runs_along && read_times(file, dates)) return group + name;
  }
  return std::nullopt;
}

}  // namespace

std::vector<double> read_numbers(const StoredArray& array) {
  require_numbers(array);
  std::vector<double> numbers;
  for_each_value(array, [&](const std::byte* place) {
    numbers.push_back(stored_number(array, place) * array.packing.scale + array.packing.offset);
  });
  return numbers;
}

std::vector<std::string> read_texts(const StoredArray& array) {
  const bool is_text = array.record.scalar.is_text();
  if (!is_text && array.enum_names.empty()) reject("{} holds numbers, but must hold text", array.label());
  std::vector<std::string> texts;
  for_each_value(array, [&](const std::byte* place) {
    std::string& text = texts.emplace_back();
    if (is_text) {
      if (place != nullptr) text = array.text(place);
      return;
    }
    const auto found = std::ranges::find(array.enum_values, stored_number(array, place));
    if (found != array.enum_values.end()) text = array.enum_names[found - array.enum_values.begin()];
  });
  return texts;
}

std::vector<std::byte> read_stored_numbers(const StoredArray& array) {
  require_numbers(array);
  const Scalar& scalar = array.record.scalar;
  std::vector<std::byte> bytes;
  for_each_value(array, [&](const std::byte* place) {
    bytes.resize(bytes.size() + scalar.bytes);
    if (place == nullptr) return;
    store({scalar.kind, false, scalar.bytes}, integer_at(scalar, place), &bytes[bytes.size() - scalar.bytes]);
  });
  return bytes;
}

std::optional<Times> read_times(ArrayFile& file, const StoredArray& array) {
  const Scalar& scalar = array.record.scalar;
  if (scalar.is_text()) return times_in_texts(array);
  const std::optional<TimeUnits> units = time_units_of(file.attributes(array.name), array.label());
  if (!units) return std::nullopt;
  const bool is_exact = scalar.kind == Scalar::Kind::signed_integer && !array.packing.is_scaled();
  const int digits = scalar.kind != Scalar::Kind::floating || scalar.bytes == 8 ? 53 : scalar.bytes == 4 ? 24 : 11;
  Times times{units->calendar, {}};
  for_each_value(array, [&](const std::byte* place) {
    const double count = stored_number(array, place) * array.packing.scale + array.packing.offset;
    if (std::isnan(count)) return times.instants.push_back(Times::kMissing);
    const double error = count == 0 || std::isinf(count) ? 0 : std::ldexp(1, std::ilogb(count) - digits);
    const auto instant = is_exact ? units->instant_at(integer_at(scalar, place)) : units->instant_at(count, error);
    if (!instant) {
      reject(
          "{}, row {}: the time {} is no date, or over 100,000 years away. Check its units, and whether it was written",
          array.label(), times.instants.size(), count);
    }
    times.instants.push_back(*instant);
  });
  return times;
}

std::optional<std::string> find_time_coordinate(ArrayFile& file, const StoredArray& array, std::size_t axis) {
  std::optional<std::string> found = file.scale_of(array, axis);
  if (axis < array.dimensions.size() && !(found && counts_time(file, *found))) {
    for (const std::string& name : listed_coordinates(file, array)) {
      if (!counts_time(file, name) || file.describe(name).dimensions != std::vector{array.dimensions[axis]}) continue;
      found = name;
      break;
    }
  }
  if (!found) return find_dates_beside(file, array, axis);
  if (const StoredArray times = file.describe(*found); times.shape.at(0) != array.shape[axis]) {
    reject("{} has {} steps along axis {}, but its coordinate '{}' has {}. The writing may have been interrupted",
           array.label(), array.shape[axis], axis, *found, times.shape[0]);
  }
  return found;
}

std::vector<std::string> find_coordinates(ArrayFile& file, const StoredArray& array) {
  std::vector<std::string> names;
  const auto add = [&](const std::string& name) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  };
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    if (const std::optional<std::string> name = file.scale_of(array, axis)) add(*name);
  }
  std::ranges::for_each(listed_coordinates(file, array), add);
  return names;
}

}  // namespace tutti::io
