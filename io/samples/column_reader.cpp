#include "io/samples/column_reader.h"

#include <charconv>
#include <cmath>
#include <cstring>

#include "io/files/encoding.h"
#include "io/files/unicode.h"
#include "io/formats/reader/array_reader.h"
#include "io/formats/reader/coordinates.h"
#include "io/samples/sample_view.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/math/random.h"

namespace tutti::io {
namespace {

using Spread = ColumnPiece::Spread;

constexpr double kNoValue = std::numeric_limits<double>::quiet_NaN();

struct ColumnPlace {
  std::string dataset;
  std::string member;
  const FieldSpec* field = nullptr;
};

std::string inside(const std::string& group, const std::string& name) {
  return group + name.substr(!group.empty() && name.starts_with('/') ? 1 : 0);
}

// A dataset of that name, a field, or `table.member`.
std::optional<ColumnPlace> find_column(ArrayFile& file, const std::string& group, const ColumnSpec& column) {
  const auto has = [&](const std::string& name) { return file.kind_of(inside(group, name)) == ArrayFile::Kind::array; };
  const std::optional<FieldSpec>& field = column.field;
  if (field && (field->dataset == column.name || !has(column.name)) && has(field->dataset)) {
    return ColumnPlace{inside(group, field->dataset), field->member, &*field};
  }
  if (has(column.name)) return ColumnPlace{inside(group, column.name), {}};
  for (std::size_t dot = column.name.find('.', 1); dot != std::string::npos; dot = column.name.find('.', dot + 1)) {
    const std::string table = column.name.substr(0, dot);
    if (has(table)) return ColumnPlace{inside(group, table), column.name.substr(dot + 1)};
  }
  return std::nullopt;
}

std::int64_t value_count(const StoredArray& array) { return element_count(Part{array, std::nullopt}.sample_shape()); }

std::int64_t steps_in(const Units& units) {
  if (!units.are_trajectories) return 0;
  return units.lead->step_axis ? units.lead->steps() : units.lead->rows.size();
}

Spread spread_of(const StoredArray& array, const Units& units, bool prefers_steps) {
  const std::int64_t count = value_count(array);
  const std::int64_t steps = steps_in(units);
  const std::vector<std::string>& names = units.lead->array.dimensions;
  const std::optional<std::size_t> time = units.lead->time_axis();
  if (array.dimensions.size() == 1 && !names.empty()) {
    if (count > 1 && std::ranges::count(units.lead->sample_dimensions(), array.dimensions[0]) > 0) return Spread::none;
    if (time) prefers_steps = array.dimensions[0] == names[*time];
  }
  if (array.is_ragged()) return Spread::none;
  if (steps > 0 && count == steps && (prefers_steps || count != units.count)) return Spread::step;
  if (count == units.count) return Spread::unit;
  if (steps > 0 && count == units.count * steps) return Spread::unit_and_step;
  return count == 1 ? Spread::all : Spread::none;
}

ColumnPiece piece_of(const StoredArray& array, const Units& units, Spread spread, std::vector<double> values) {
  const Part& lead = *units.lead;
  if (spread == Spread::unit_and_step && lead.step_axis && lead.step_axis < lead.axis &&
      array.shape[0] == steps_in(units)) {
    const std::vector<double> by_step = values;
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      values[i % units.count * array.shape[0] + i / units.count] = by_step[i];
    }
  }
  return {{.file = units.file, .units = units.count, .spread = spread}, array.label(), std::move(values)};
}

// A column of a wider table, or the places of the ones in one-hot rows.
std::vector<double> read_picked(const StoredArray& array, const FieldSpec& field, const std::string& key) {
  Part part{array, std::nullopt};
  if (const std::int64_t axes = std::ssize(array.shape); field.unit == SampleUnit::row && axes > 0) {
    part.axis = (field.sample_axis % axes + axes) % axes;
    part.rows.end = array.shape[part.axis.value_or(0)];
  }
  if (part.rows.size() == 0) return {};
  const Source source({part});
  const SampleView view(source, field, source.sample_shape());
  const auto long_axes = std::ranges::count_if(view.shape(), [](std::int64_t extent) { return extent > 1; });
  if (long_axes > (field.one_hot ? 1 : 0) || array.record.scalar.is_text() || array.is_ragged()) {
    reject("{} needs one number for each sample, but {} gives samples of shape {} from {}", key, field.key,
           to_string(view.shape()), array.label());
  }
  std::vector<double> found;
  std::vector<double> row(element_count(view.shape()));
  ArrayReader reader;
  for_each_piece(part.rows, source.block_rows(1 << 20), [&](Range rows) {
    const Box box = view.box(part, rows);
    const Values values = reader.read(array, box, part.axis);
    Walk walk;
    const std::byte* first = view.locate(part, box, values, walk);
    for (std::int64_t index = 0; index < rows.size(); ++index, first += values.strides[part.axis.value_or(0)]) {
      widen(array.record.scalar, first, walk.strides[0], walk.counts[0], row.data());
      array.packing.mask(row);
      const double number = row[0] * array.packing.scale + array.packing.offset;
      found.push_back(field.one_hot ? static_cast<double>(std::ranges::find(row, 1) - row.begin()) : number);
    }
  });
  return found;
}

// With as many steps as trajectories, only its name tells which of them a dataset follows.
bool is_clock(ArrayFile& file, const Units& units, const std::string& name) {
  const auto from_root = [](const std::string& path) { return inside("/", path); };
  return steps_in(units) == units.count && std::ranges::count(clock_names(file, units), from_root(name), from_root) > 0;
}

// Calls read(array), unless the column is picked out of a field. Either gives numbers, for pick(array, numbers).
template <class Read, class Pick>
ColumnPiece read_column(ArrayFile& file, const Units& units, const ColumnSpec& column, Read read, Pick pick) {
  std::optional<ColumnPlace> found = find_column(file, units.group, column);
  if (!found) found = find_column(file, "", column);
  const ColumnPlace place = found.value_or(ColumnPlace{inside(units.group, column.name), {}});
  StoredArray array;
  try {
    array = file.describe(place.dataset, place.member, units.count == 1 && !units.are_trajectories);
  } catch (const InputError& error) {
    reject("{}: {}", column.key, error.what());
  }
  const Spread spread = spread_of(array, units, is_clock(file, units, place.dataset));
  if (place.field != nullptr && (place.field->one_hot || !place.field->select.empty())) {
    std::vector<double> values = pick(array, read_picked(array, *place.field, column.key));
    if (std::ssize(values) == units.count) return piece_of(array, units, Spread::unit, std::move(values));
  } else if (spread != Spread::none) {
    return piece_of(array, units, spread, read(array));
  }
  reject("{} needs one value for each of {} rows, but {} has shape {}{}", column.key, units.count, array.label(),
         to_string(array.shape), array.dimensions.empty() ? "" : fmt::format(", along ({})", join(array.dimensions)));
}

// Holds every 64-bit integer, where a double would take neighbouring ids for one.
using Exact = long double;

template <class T>
std::optional<Exact> parse_as(const std::string& text) {
  T number = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), end, number);
  return result.ec == std::errc{} && result.ptr == end ? std::optional<Exact>(number) : std::nullopt;
}

std::optional<Exact> number_in(const std::string& text) {
  if (const std::string word = lower_case(text); word == "true" || word == "false") return word == "true" ? 1 : 0;
  for (const auto parse : {parse_as<std::int64_t>, parse_as<std::uint64_t>, parse_as<double>}) {
    if (const std::optional<Exact> number = parse(text)) return number;
  }
  return std::nullopt;
}

std::vector<Exact> read_exactly(const StoredArray& array) {
  const std::vector<double> rounded = read_numbers(array);
  std::vector<Exact> numbers(rounded.begin(), rounded.end());
  const Scalar::Kind kind = array.record.scalar.kind;
  const auto is_large = [](double number) { return std::abs(number) >= 0x1p53; };
  if (kind == Scalar::Kind::floating || array.packing.is_scaled() || std::ranges::none_of(rounded, is_large)) {
    return numbers;
  }
  const std::vector<std::byte> stored = read_stored_numbers(array);
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    if (!is_large(rounded[i])) continue;
    std::int64_t bits = 0;
    std::memcpy(&bits, &stored[i * sizeof bits], sizeof bits);
    numbers[i] = static_cast<Exact>(bits) + (bits < 0 && kind == Scalar::Kind::unsigned_integer ? 0x1p64L : 0);
  }
  return numbers;
}

std::vector<std::string> read_as_utf8(const StoredArray& array) {
  std::vector<std::string> texts = read_texts(array);
  for (std::string& text : texts) text = as_utf8(text);
  return texts;
}

double key_of(std::uint64_t bits) { return static_cast<double>(math::mix64(bits) >> 11U); }

// `parse` turns a bound into the range of values that are equal to it.
template <class T, class Parse, class IsMissing>
std::vector<double> evaluate(const Condition& condition, const std::vector<T>& values, Parse parse,
                             IsMissing is_missing) {
  using Bound = std::pair<T, T>;
  std::vector<Bound> allowed;
  allowed.reserve(condition.values.size());
  for (const std::string& text : condition.values) allowed.push_back(parse(text));
  std::ranges::sort(allowed);
  for (std::size_t i = 1; i < allowed.size(); ++i)
    allowed[i].second = std::max(allowed[i].second, allowed[i - 1].second);
  const std::optional<Bound> from = condition.from ? std::optional<Bound>(parse(*condition.from)) : std::nullopt;
  const std::optional<Bound> below = condition.below ? std::optional<Bound>(parse(*condition.below)) : std::nullopt;
  std::vector<double> passes;
  passes.reserve(values.size());
  for (const T& value : values) {
    const auto match = std::ranges::lower_bound(allowed, value, {}, &Bound::second);
    const bool is_listed = allowed.empty() || (match != allowed.end() && match->first <= value);
    const bool is_within = (!from || value >= from->first) && (!below || value < below->first);
    passes.push_back(is_listed && is_within && !is_missing(value) ? 1 : 0);
  }
  return passes;
}

// A bound is rounded as the stored numbers were, or 0.7 would not equal a float's 0.7.
std::vector<double> compare_numbers(const Condition& condition, const StoredArray& array,
                                    const std::vector<Exact>& numbers) {
  const Scalar& scalar = array.record.scalar;
  const Exact slack = array.packing.is_scaled() ? std::abs(array.packing.scale) / 100 : 0;
  const auto parse = [&](const std::string& text) {
    const std::optional<Exact> number = number_in(text);
    if (!number) {
      reject(
          "{} compares with '{}', but {} holds plain numbers. Dates need its attribute 'units', as in \"days since "
          "2000-01-01\"",
          condition.column.key, text, array.label());
    }
    if (scalar.kind != Scalar::Kind::floating || slack > 0) return std::pair(*number - slack, *number + slack);
    const double stored = rounded_to(scalar, static_cast<double>(*number));
    return std::pair<Exact, Exact>(stored, stored);
  };
  return evaluate(condition, numbers, parse, [](Exact value) { return std::isnan(value); });
}

// Neither 01/02/18, nor a number that is more likely meant in the dataset's units.
bool starts_with_year(const std::string& date) {
  if (number_in(date)) return date.size() == 4 || date.size() == 8;
  return date.find_first_not_of("0123456789", 1) >= 4;
}

// A year or a month stands for all of it.
Instant last_instant_of(const std::string& date, Instant first, Calendar calendar) {
  const bool is_month = date.size() == 7 && date[4] == '-';
  if (date.size() != 4 && !is_month) return first;
  const int month = is_month ? std::stoi(date.substr(5)) : 12;
  const std::string next = fmt::format("{}-{}", std::stoi(date) + month / 12, month % 12 + 1);
  return parse_instant(next, calendar).value_or(first + 1) - 1;
}

std::vector<double> compare_dates(const Condition& condition, const StoredArray& array, const Times& times) {
  const auto parse = [&](const std::string& text) {
    const std::optional<Instant> instant = parse_instant(text, times.calendar);
    if (!instant || !starts_with_year(text)) {
      reject(
          "{} compares with '{}', but {} holds dates, and that is none of its calendar ({}). Write one such as "
          "2018-01-01",
          condition.column.key, text, array.label(), name_of(times.calendar));
    }
    return std::pair(*instant, last_instant_of(text, *instant, times.calendar));
  };
  return evaluate(condition, times.instants, parse, [](Instant value) { return value == Times::kMissing; });
}

bool names_members(const Condition& condition, const StoredArray& array) {
  const auto is_name = [&](const std::string& text) {
    return !number_in(text) || std::ranges::count(array.enum_names, text) > 0;
  };
  return !array.enum_names.empty() && std::ranges::any_of(condition.values, is_name);
}

std::vector<double> as_read(const StoredArray& /*array*/, std::vector<double> numbers) { return numbers; }

// Of the coordinates that do not change with time, to a precision that survives being stored as floats.
std::uint64_t grid_checksum(ArrayFile& file, const Part& lead) {
  constexpr std::uint64_t kLastDigits = 0xffffffffU;
  std::uint64_t checksum = 0;
  for (std::size_t axis = 0; axis < lead.array.dimensions.size(); ++axis) {
    const std::optional<std::string> name = lead.counts_frames(axis) ? std::nullopt : file.scale_of(lead.array, axis);
    if (!name || lead.array.shape[axis] == 1) continue;
    const StoredArray scale = file.describe(*name);
    if (scale.record.scalar.is_text() || scale.is_ragged()) continue;
    for (const double value : read_numbers(scale)) {
      const auto bits = std::bit_cast<std::uint64_t>(static_cast<double>(static_cast<float>(value)) + 0.0);
      checksum = math::random64(checksum, bits & ~kLastDigits);
    }
  }
  return checksum;
}

// Without step_axis, the stored samples are taken for time steps. If time lies within them, they are more likely runs
// or members, which no window should join.
void check_time_is_not_within(ArrayFile& file, const Units& units, bool has_clock) {
  const Part& lead = *units.lead;
  const StoredArray& array = lead.array;
  const auto is_named_time = [&](std::size_t axis) { return lower_case(array.dimensions[axis]) == "time"; };
  const auto holds_time = [&](std::size_t axis) {
    if (axis < array.dimensions.size()) {
      const std::optional<std::string> name = find_time_coordinate(file, array, axis);
      return is_named_time(axis) || (name && read_times(file, file.describe(*name)));
    }
    return !has_clock && std::ranges::any_of(clock_names(file, units), [&](const std::string& name) {
      return file.kind_of(name) == ArrayFile::Kind::array && value_count(file.describe(name)) == array.shape[axis];
    });
  };
  if (lead.axis && *lead.axis < array.dimensions.size() && is_named_time(*lead.axis)) return;
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    if (axis == lead.axis || array.shape[axis] == 1 || !holds_time(axis)) continue;
    const std::string fault = fmt::format(
        "{} has its time along axis {}, but 'steps' would go from one stored sample to the next", array.label(), axis);
    if (!lead.axis) reject("{}. Set 'step_axis: {}'", fault, axis);
    reject(
        "{}. Set 'step_axis: {}' if each row is a series, or else 'sample_axis: {}'. To step through the rows all the "
        "same, set 'samples: files' and 'step_axis: {}'",
        fault, axis - (*lead.axis < axis ? 1 : 0), axis, *lead.axis);
  }
}

}  // namespace

std::string group_of(const Part& part, const FieldSpec& spec) {
  const std::size_t suffix = spec.dataset.size() + (spec.dataset.starts_with('/') ? 0 : 1);
  return part.array.name.substr(0, part.array.name.size() - std::min(suffix, part.array.name.size()));
}

std::vector<std::string> clock_names(ArrayFile& file, const Units& units) {
  const StoredArray& array = units.lead->array;
  std::vector<std::string> names;
  if (const std::optional<std::size_t> axis = units.lead->time_axis()) {
    if (auto name = find_time_coordinate(file, array, *axis)) names.push_back(*name);
  } else {
    for (const std::string& name : find_coordinates(file, array)) {
      const StoredArray coordinate = file.describe(name, {}, true);
      if (value_count(coordinate) == 1 && read_times(file, coordinate)) names.push_back(name);
    }
  }
  names.push_back(array.name.substr(0, array.name.rfind('/') + 1) + "time");
  names.push_back(units.group + "time");
  return names;
}

bool has_column(ArrayFile& file, const std::string& group, const ColumnSpec& column) {
  return find_column(file, group, column).has_value();
}

ColumnPiece read_condition(ArrayFile& file, const Units& units, const Condition& condition) {
  const auto pick = [&](const StoredArray& array, const std::vector<double>& numbers) {
    return compare_numbers(condition, array, {numbers.begin(), numbers.end()});
  };
  const auto read = [&](const StoredArray& array) {
    if (const std::optional<Times> times = read_times(file, array)) return compare_dates(condition, array, *times);
    if (!array.record.scalar.is_text() && !names_members(condition, array)) {
      return compare_numbers(condition, array, read_exactly(array));
    }
    return evaluate(
        condition, read_as_utf8(array), [](const std::string& text) { return std::pair(text, text); },
        [](const std::string& text) { return text.empty(); });
  };
  return read_column(file, units, condition.column, read, pick);
}

ColumnPiece read_keys(ArrayFile& file, const Units& units, const ColumnSpec& column) {
  const auto read = [&](const StoredArray& array) {
    std::vector<double> keys;
    if (array.record.scalar.is_text() || !array.enum_names.empty()) {
      for (const std::string& text : read_as_utf8(array))
        keys.push_back(text.empty() ? kNoValue : key_of(stable_hash(text)));
    } else if (const std::optional<Times> times = read_times(file, array)) {  // files may count from different days
      for (const Instant at : times->instants)
        keys.push_back(at == Times::kMissing ? kNoValue : static_cast<double>(at));
    } else {
      for (const Exact number : read_exactly(array)) {
        const auto rounded = static_cast<double>(number);
        keys.push_back(std::isnan(rounded) || rounded == number ? rounded
                                                                : key_of(static_cast<std::uint64_t>(std::abs(number))));
      }
    }
    return keys;
  };
  return read_column(file, units, column, read, as_read);
}

ColumnPiece read_weights(ArrayFile& file, const Units& units, const ColumnSpec& column) {
  return read_column(file, units, column, read_numbers, as_read);
}

ColumnPiece read_clock(ArrayFile& file, const Units& units) {
  for (const std::string& name : clock_names(file, units)) {
    if (file.kind_of(name) != ArrayFile::Kind::array) continue;
    const StoredArray array = file.describe(name, {}, !units.lead->time_axis());
    const Spread spread = spread_of(array, units, true);
    const bool follows_steps = spread == Spread::step || spread == Spread::unit_and_step;
    if (units.are_trajectories ? !follows_steps : spread != Spread::unit) continue;
    const std::optional<Times> times = read_times(file, array);
    if (!times && array.record.scalar.is_text()) continue;
    std::vector<double> values = times ? std::vector<double>{} : read_numbers(array);
    for (std::size_t i = 0; times && i < times->instants.size(); ++i) {
      values.push_back(times->instants[i] == Times::kMissing ? kNoValue : static_cast<double>(times->instants[i]));
    }
    ColumnPiece piece = piece_of(array, units, spread, std::move(values));
    piece.facts.is_dated = times.has_value();
    if (times) piece.facts.calendar = times->calendar;
    if (units.are_trajectories) return piece;
    if (!times) check_time_is_not_within(file, units, true);
    piece.facts.grid = grid_checksum(file, *units.lead);
    return piece;
  }
  if (!units.are_trajectories) check_time_is_not_within(file, units, false);
  return {{.file = units.file, .units = units.count}, units.lead->array.label(), {}};
}

}  // namespace tutti::io
