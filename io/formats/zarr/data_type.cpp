#include "io/formats/zarr/data_type.h"

#include <bit>
#include <charconv>
#include <map>

#include "io/files/unicode.h"
#include "io/formats/arrays/plain_file.h"
#include "runtime/base/text.h"

namespace tutti::io::zarr {
namespace {

using Kind = Scalar::Kind;

std::string units_of_time(const std::string& unit, bool is_date) {
  static const std::map<std::string, const char*> names{
      {"Y", "years"},         {"M", "months"},        {"W", "weeks"},       {"D", "days"},
      {"h", "hours"},         {"m", "minutes"},       {"s", "seconds"},     {"ms", "milliseconds"},
      {"us", "microseconds"}, {"μs", "microseconds"}, {"ns", "nanoseconds"}};
  return (names.contains(unit) ? names.at(unit) : "[" + unit + "]") + (is_date ? " since 1970-01-01" : "");
}

// Version 3's types in NumPy's spelling, which is version 2's.
std::string numpy_spelling(const Json& type, bool is_big_endian) {
  static const std::map<std::string, const char*> plain{{"bool", "b1"},
                                                        {"int8", "i1"},
                                                        {"int16", "i2"},
                                                        {"int32", "i4"},
                                                        {"int64", "i8"},
                                                        {"uint8", "u1"},
                                                        {"uint16", "u2"},
                                                        {"uint32", "u4"},
                                                        {"uint64", "u8"},
                                                        {"float16", "f2"},
                                                        {"float32", "f4"},
                                                        {"float64", "f8"},
                                                        {"string", "O"},
                                                        {"complex64", "c8"},
                                                        {"complex128", "c16"},
                                                        {"bytes", "O"},
                                                        {"variable_length_bytes", "O"}};
  std::string name = name_in(type);
  const Json& settings = settings_in(type);
  const char order = is_big_endian ? '>' : '<';
  if (name.find_first_of("<>|") == 0) return name;
  if (plain.contains(name)) return fmt::format("{}{}", order, plain.at(name));
  if (name == "fixed_length_utf32") return fmt::format("{}U{}", order, entry(settings, "length_bytes").get<int>() / 4);
  if (name == "null_terminated_bytes") return fmt::format("|S{}", entry(settings, "length_bytes").get<int>());
  if (name == "numpy.datetime64" || name == "numpy.timedelta64") {
    const int scale = entry(settings, "scale_factor");
    return fmt::format("{}{}8[{}{}]", order, name == "numpy.datetime64" ? 'M' : 'm',
                       scale == 1 ? "" : std::to_string(scale), name_in(entry(settings, "unit")));
  }
  throw Unsupported(fmt::format("has the type {}, which Tutti does not know. Store it as numbers", excerpt(name)));
}

// Gives the size of one value.
std::int64_t describe_leaf(const std::string& spelling, Leaf& leaf) {
  if (spelling.size() < 2) throw Unreadable("its type is not one of NumPy's");
  const char family = spelling[1];
  std::int32_t count = 0;
  std::from_chars(&spelling[2], spelling.data() + spelling.size(), count);
  const bool swapped = (spelling[0] == '>') != (std::endian::native == std::endian::big);
  const std::int64_t bytes =
      family == 'O' ? std::int64_t{sizeof(char*)} : (family == 'U' ? 4 : 1) * std::int64_t{count};
  if (bytes < 1) throw Unreadable(fmt::format("its type {} has no size", excerpt(spelling)));
  if (family == 'S' || family == 'U' || family == 'O') {
    leaf.scalar = {family == 'O' ? Kind::text_pointer : Kind::text, swapped, bytes};
    if (family != 'S') leaf.text = family == 'U' ? ZarrLayout::Text::utf32 : ZarrLayout::Text::counted;
  } else if (std::string_view("buiMmf").find(family) != std::string_view::npos && bytes <= 8 &&
             std::has_single_bit(static_cast<unsigned>(bytes)) && (family != 'f' || bytes > 1)) {
    const Kind kind = family == 'f'                    ? Kind::floating
                      : family == 'b' || family == 'u' ? Kind::unsigned_integer
                                                       : Kind::signed_integer;
    leaf.scalar = {kind, swapped && bytes > 1, bytes, family == 'b'};
  }
  if (const std::size_t open = spelling.find('['); (family == 'M' || family == 'm') && open != std::string::npos) {
    leaf.time_units = units_of_time(spelling.substr(open + 1, spelling.size() - open - 2), family == 'M');
  }
  return bytes;
}

void add_leaves(const Json& type, bool is_big_endian, const std::string& member, const Shape& shape, DataType& whole) {
  const Json& fields = type.is_array() ? type : entry(settings_in(type), "fields");
  if (!fields.is_array()) {
    Leaf leaf{
        .member = member, .name = name_in(type), .scalar = {}, .time_units = {}, .offset = whole.bytes, .shape = shape};
    auto bytes = static_cast<double>(describe_leaf(numpy_spelling(type, is_big_endian), leaf));
    for (const std::int64_t extent : shape) bytes *= static_cast<double>(extent);
    if (bytes + static_cast<double>(whole.bytes) > kLargestChunkBytes) throw Unreadable("its type is too large");
    if (!member.empty() && leaf.text == ZarrLayout::Text::counted) throw Unreadable("a member has no fixed size");
    whole.bytes += static_cast<std::int64_t>(bytes);
    whole.leaves.push_back(std::move(leaf));
    return;
  }
  if (!shape.empty()) throw Unsupported("has an array of structures in its type. Store each member as an array");
  for (const Json& field : fields) {
    const std::string name = field.is_array() ? field.at(0) : field.at("name");
    const Shape inner = field.is_array() && field.size() > 2 ? shape_in({{"shape", field[2]}}, "shape", 1) : Shape{};
    add_leaves(field.is_array() ? field.at(1) : field.at("data_type"), is_big_endian,
               member.empty() ? name : fmt::format("{}.{}", member, name), inner, whole);
  }
}

void store_fill(const Json& fill, const Leaf& leaf, std::byte* place) {
  if (!leaf.scalar) return;
  const Scalar& scalar = *leaf.scalar;
  if (scalar.is_text()) {
    if (!fill.is_string()) return;  // older writers give texts a 0
    if (leaf.text == ZarrLayout::Text::as_stored) {
      from_base64(fill).copy(reinterpret_cast<char*>(place), scalar.bytes);
      return;
    }
    std::string_view text = fill.get_ref<const std::string&>();
    for (std::int64_t at = 0; at < scalar.bytes && !text.empty(); at += 4) {
      const Character letter = first_character(text);
      store({Kind::signed_integer, scalar.swapped, 4}, std::int64_t{letter.code}, place + at);
      text.remove_prefix(letter.bytes);
    }
  } else if (fill.is_number_integer() && scalar.kind != Kind::floating) {
    store(scalar, fill.get<std::int64_t>(), place);
  } else if (const std::optional<double> number = number_in(fill)) {
    store(scalar, *number, place);
  } else if (fill == "NaT") {
    store(scalar, std::numeric_limits<std::int64_t>::min(), place);
  } else {
    const std::string text = fill.is_string() ? fill : "";
    const char* end = text.data() + text.size();
    std::uint64_t bits = 0;
    if (!text.starts_with("0x") || std::from_chars(&text[2], end, bits, 16).ptr != end) {
      throw Unreadable("its fill_value is not a number");
    }
    store(scalar, static_cast<std::int64_t>(bits), place);
  }
}

}  // namespace

DataType data_type_from(const Json& type, bool is_big_endian) {
  DataType whole;
  add_leaves(type, is_big_endian, {}, {}, whole);
  if (whole.leaves.empty()) throw Unreadable("its type has no members");
  return whole;
}

std::string fill_from(const Json& fill, const DataType& type) {
  if (type.leaves.front().text == ZarrLayout::Text::counted) return fill.is_string() ? fill : "";
  std::string record(type.bytes, '\0');
  if (type.is_structured() && fill.is_string()) {
    from_base64(fill).copy(record.data(), record.size());
    return record;
  }
  for (const Leaf& leaf : type.leaves) {
    const Json& own = type.is_structured() ? entry(fill, leaf.member.c_str()) : fill;
    if (!own.is_null()) store_fill(own, leaf, reinterpret_cast<std::byte*>(&record[leaf.offset]));
  }
  return record;
}

}  // namespace tutti::io::zarr
