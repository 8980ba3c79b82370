#include "trainer/infer/predict/labels.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "io/files/encoding.h"
#include "io/formats/reader/open.h"
#include "runtime/base/error.h"

namespace tutti::predict {

Labels Labels::of(std::vector<std::int64_t> integers) {
  Labels labels;
  labels.integers = std::move(integers);
  return labels;
}

Labels Labels::of(std::vector<std::string> texts) {
  Labels labels;
  labels.kind = Kind::text;
  for (std::string& text : texts) text = io::as_utf8(text);
  labels.texts = std::move(texts);
  return labels;
}

Labels Labels::read(io::ArrayFile& file, const io::StoredArray& array) {
  const io::Scalar& scalar = array.record.scalar;
  if (scalar.is_text() || !array.enum_names.empty()) return of(io::read_texts(array));
  Labels labels;
  if (std::optional<io::Times> times = io::read_times(file, array)) {
    labels = of(std::move(times->instants));
    labels.kind = Kind::time;
    labels.calendar = times->calendar;
    return labels;
  }
  labels.reals = io::read_numbers(array);
  const bool is_floating = scalar.kind == io::Scalar::Kind::floating;
  labels.kind = is_floating && scalar.bytes <= 4 && !array.packing.is_scaled() ? Kind::single : Kind::real;
  const bool has_missing = std::ranges::any_of(labels.reals, [](double value) { return std::isnan(value); });
  // Beside large ids, the mark of a missing one stays as it is: as reals, they would lose digits.
  const bool has_large = std::ranges::any_of(labels.reals, [](double value) { return std::abs(value) >= 0x1p53; });
  if (is_floating || array.packing.is_scaled() || (has_missing && !has_large)) return labels;
  const std::vector<std::byte> bytes = io::read_stored_numbers(array);
  labels = {};
  for (std::size_t offset = 0; offset < bytes.size(); offset += scalar.bytes) {
    labels.integers.push_back(io::integer_at({scalar.kind, false, scalar.bytes}, &bytes[offset]));
  }
  if (scalar.kind == io::Scalar::Kind::unsigned_integer && scalar.bytes == 8) labels.kind = Kind::unsigned_integer;
  return labels;
}

Labels Labels::take(std::span<const std::int64_t> indices) const {
  Labels taken{kind, calendar, {}, {}, {}};
  for (const std::int64_t index : indices) {
    if (!integers.empty()) taken.integers.push_back(integers.at(index));
    if (!reals.empty()) taken.reals.push_back(reals.at(index));
    if (!texts.empty()) taken.texts.push_back(texts.at(index));
  }
  return taken;
}

void Labels::make_real() {
  for (const std::int64_t integer : integers) {
    reals.push_back(kind == Kind::unsigned_integer ? static_cast<double>(static_cast<std::uint64_t>(integer))
                                                   : static_cast<double>(integer));
  }
  integers.clear();
  kind = Kind::real;
}

bool Labels::append(Labels more) {
  if (size() == 0) {
    *this = std::move(more);
    return true;
  }
  if (kind != more.kind && std::max(kind, more.kind) > Kind::real) return false;
  if (kind == Kind::time && !io::count_alike(calendar, more.calendar)) return false;
  if (kind != more.kind && (holds_reals() || more.holds_reals())) {
    make_real();
    more.make_real();
  } else if (kind != more.kind) {
    const auto has_top_bit = [](const Labels& each) { return std::ranges::min(each.integers) < 0; };
    if (has_top_bit(*this) && has_top_bit(more)) return false;
    if (has_top_bit(more)) kind = more.kind;
  }
  integers.insert(integers.end(), more.integers.begin(), more.integers.end());
  reals.insert(reals.end(), more.reals.begin(), more.reals.end());
  std::ranges::move(more.texts, std::back_inserter(texts));
  return true;
}

std::string Labels::text(std::int64_t index) const {
  if (kind == Kind::text) return texts[index];
  if (holds_reals() && std::isnan(reals[index])) return {};
  if (kind == Kind::single) return fmt::format("{}", static_cast<float>(reals[index]));
  if (kind == Kind::real) return fmt::format("{}", reals[index]);
  const std::int64_t integer = integers[index];
  if (kind == Kind::time) return integer == io::Times::kMissing ? "" : io::format_instant(integer, calendar);
  return kind == Kind::integer ? std::to_string(integer) : std::to_string(static_cast<std::uint64_t>(integer));
}

bool Labels::same_as(const Labels& other) const {
  const auto is_same = [](double a, double b) {
    return static_cast<float>(a) == static_cast<float>(b) || (std::isnan(a) && std::isnan(b));
  };
  return integers == other.integers && texts == other.texts && std::ranges::equal(reals, other.reals, is_same);
}

io::ArrayFile& OpenFile::operator()(const std::string& path) {
  if (!file_ || file_->path() != path) file_ = io::open_array_file(path);
  return *file_;
}

TextAttributes attributes_to_copy(io::ArrayFile& file, const std::string& name) {
  const io::Attributes stored = file.attributes(name);
  TextAttributes copied;
  for (const char* key : {"units", "long_name", "standard_name", "axis", "positive"}) {
    if (std::string text = io::text_attribute(stored, key); !text.empty()) copied[key] = io::as_utf8(text);
  }
  return copied;
}

std::vector<std::string> dimensions_of(io::ArrayFile& file, const io::StoredArray& array) {
  std::vector<std::string> names = array.dimensions;
  for (std::size_t axis = 0; array.dimensions.empty() && axis < array.shape.size(); ++axis) {
    names.push_back(last_name(file.scale_of(array, axis).value_or("")));
  }
  if (std::ranges::all_of(names, &std::string::empty)) names.clear();
  return names;
}

std::vector<std::int64_t> flat_indices(const Shape& shape, const std::vector<Shape>& picks) {
  std::vector<std::int64_t> indices{0};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<std::int64_t> finer;
    finer.reserve(indices.size() * picks[axis].size());
    for (const std::int64_t index : indices) {
      for (const std::int64_t pick : picks[axis]) finer.push_back(index * shape[axis] + pick);
    }
    indices = std::move(finer);
  }
  return indices;
}

Shape first_numbers(std::int64_t count) {
  Shape numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

std::string last_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

}  // namespace tutti::predict
