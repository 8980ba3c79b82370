#include "io/formats/zarr/metadata.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <numeric>

#include "io/files/unicode.h"
#include "io/formats/arrays/plain_file.h"
#include "runtime/base/text.h"

namespace tutti::io::zarr {
namespace {

using Codec = Filter::Codec;

constexpr double kMostChunksInShard = 1 << 24;

std::optional<Scalar> number_type(const Json& type) {
  const DataType whole = data_type_from(type, false);
  const std::optional<Scalar>& scalar = whole.leaves.front().scalar;
  return !whole.is_structured() && scalar && !scalar->is_text() ? scalar : std::nullopt;
}

// numcodecs' filters that store other numbers, perhaps of another type.
Filter arithmetic_filter(const std::string& name, const Json& settings, const Metadata& metadata) {
  const Json& given = entry(settings, name == "astype" ? "decode_dtype" : "dtype");
  const Json& other = entry(settings, name == "astype" ? "encode_dtype" : "astype");
  const std::optional<Scalar> decoded = given.is_null() ? metadata.type.leaves.front().scalar : number_type(given);
  const std::optional<Scalar> stored = other.is_null() ? decoded : number_type(other);
  if (!decoded || !stored || decoded->is_text() || stored->bytes > decoded->bytes) return {};
  Filter filter{.codec = name == "delta" ? Codec::delta : Codec::rescale, .stored = *stored, .decoded = *decoded};
  if (name == "fixedscaleoffset") {
    filter.scale = entry(settings, "scale");
    filter.offset = entry(settings, "offset");
  }
  return filter;
}

// netCDF's library writes 0 for the type's own size, and its older releases write numbers as text.
unsigned shuffled_bytes(const Json& given, const DataType& type) {
  if (given.is_null()) return 4;
  const unsigned bytes = given.is_string() ? Json::parse(given.get<std::string>()) : given;
  return bytes > 0 ? bytes : static_cast<unsigned>(type.bytes);
}

Filter filter_from(const std::string& name, const Json& settings, bool is_numcodecs, const Metadata& metadata) {
  static const std::map<std::string, Codec> plain{{"blosc", Codec::blosc},
                                                  {"zstd", Codec::zstd},
                                                  {"gzip", Codec::gzip},
                                                  {"zlib", Codec::zlib},
                                                  {"lz4", Codec::lz4},
                                                  {"bz2", Codec::bzip2},
                                                  {"fletcher32", Codec::fletcher32}};
  const Json& location = entry(settings, "location");
  if (plain.contains(name)) return {plain.at(name)};
  if (name == "crc32c" && (!is_numcodecs || location != "start")) return {Codec::crc32c};
  if (name == "crc32" && location != "end") return {Codec::crc32_first};
  if (name == "adler32" && location != "end") return {Codec::adler32_first};
  if (const Json& format = entry(settings, "format"); name == "lzma" && (format.is_null() || format == 1)) {
    return {Codec::lzma};
  }
  if (name == "shuffle") return {Codec::shuffle, shuffled_bytes(entry(settings, "elementsize"), metadata.type)};
  if (name == "delta" || name == "fixedscaleoffset" || name == "astype" || name == "quantize") {
    return arithmetic_filter(name, settings, metadata);
  }
  return {};
}

void add_transpose(const Shape& order, Metadata& metadata) {
  Shape plain(metadata.shape.size());
  std::iota(plain.begin(), plain.end(), 0);
  if (!std::ranges::is_permutation(order, plain)) throw Unreadable("a transpose does not name each axis once");
  const Shape before = metadata.layout.order.empty() ? plain : metadata.layout.order;
  metadata.layout.order = order;
  for (std::int64_t& axis : metadata.layout.order) axis = before[axis];
  if (metadata.layout.order == plain) metadata.layout.order.clear();
}

// Gives whether it is one of those that store counted texts.
bool add_codec(const Json& codec, Metadata& metadata) {
  constexpr std::string_view kPrefix = "numcodecs.";
  std::string name = name_in(codec);
  const bool is_numcodecs = codec.contains("id") || name.starts_with(kPrefix);
  if (name.starts_with(kPrefix)) name.erase(0, kPrefix.size());
  if (name == "bytes") return false;
  metadata.codecs.push_back(name);
  if (name == "vlen-utf8" || name == "vlen-bytes") return true;
  if (name == "transpose") {
    // Differences would be taken in the other order.
    if (std::ranges::count(metadata.filters, Codec::delta, &Filter::codec) > 0)
      metadata.lacking = "transpose after delta";
    add_transpose(shape_in(settings_in(codec), "order", 0), metadata);
  } else if (name != "bitround") {  // which only clears bits
    metadata.filters.push_back(filter_from(name, settings_in(codec), is_numcodecs, metadata));
    if (metadata.filters.back().codec == Codec::other && metadata.lacking.empty()) metadata.lacking = name;
  }
  return false;
}

// The rest of what both versions have in common.
void finish(const Json& array, const Json& codecs, Metadata& metadata) {
  if (metadata.chunk.size() != metadata.shape.size()) throw Unreadable("its chunks and its shape differ in their axes");
  bool counts_texts = false;
  for (const Json& codec : codecs) counts_texts = add_codec(codec, metadata) || counts_texts;
  const Leaf& leaf = metadata.type.leaves.front();
  if (counts_texts != (leaf.text == ZarrLayout::Text::counted) && metadata.lacking.empty()) {
    throw Unreadable("its codecs do not fit its type");
  }
  metadata.layout.fill = fill_from(entry(array, "fill_value"), metadata.type);
  if (!leaf.time_units.empty() && !metadata.type.is_structured()) {
    metadata.attributes["units"] = attribute_from(leaf.time_units);
    metadata.attributes["calendar"] = attribute_from("proleptic_gregorian");
  }
}

void name_dimensions(const Json& names, Metadata& metadata) {
  if (names.is_null()) return;
  if (!names.is_array() || names.size() != metadata.shape.size()) {
    throw Unreadable("the names of its dimensions do not fit its shape");
  }
  if (std::all_of(names.begin(), names.end(), [](const Json& each) { return each.is_string(); })) {
    metadata.dimensions = names;
  }
}

char separator_in(const Json& settings, const char* key, char usual) {
  const Json& separator = entry(settings, key);
  if (separator.is_null()) return usual;
  if (separator != "." && separator != "/") throw Unreadable(fmt::format(R"('{}' must be "." or "/")", key));
  return separator == "." ? '.' : '/';
}

bool is_big_endian(const Json& codecs) {
  return std::any_of(codecs.begin(), codecs.end(), [](const Json& each) {
    return name_in(each) == "bytes" && entry(settings_in(each), "endian") == "big";
  });
}

const Json& list_in(const Json& object, const char* key) {
  const Json& list = entry(object, key);
  if (!list.is_array() || list.empty()) throw Unreadable(fmt::format("'{}' must be a list of codecs", key));
  return list;
}

// Gives the codecs of the chunks inside.
const Json& describe_shards(const Json& settings, Metadata& metadata) {
  ZarrLayout& layout = metadata.layout;
  layout.shard = std::exchange(metadata.chunk, shape_in(settings, "chunk_shape", 1));
  const auto divides = [](std::int64_t part, std::int64_t whole) { return whole % part == 0; };
  if (!std::ranges::equal(metadata.chunk, layout.shard, divides))
    throw Unreadable("its chunks do not divide its shards");
  double chunks = 1;
  for (std::size_t axis = 0; axis < layout.shard.size(); ++axis) {
    chunks *= static_cast<double>(layout.shard[axis]) / static_cast<double>(metadata.chunk[axis]);
  }
  if (chunks > kMostChunksInShard)
    throw Unsupported("has more than 2^24 chunks in a shard. Store it in smaller shards");
  const Json& location = entry(settings, "index_location");
  layout.index_is_first = location == "start";
  if (!location.is_null() && location != "start" && location != "end") throw Unreadable("'index_location' is unknown");
  const Json& index_codecs = list_in(settings, "index_codecs");
  layout.index_is_swapped = is_big_endian(index_codecs) != (std::endian::native == std::endian::big);
  for (const Json& codec : index_codecs) {
    const std::string name = name_in(codec);
    if (name != "bytes" && (name != "crc32c" || std::exchange(layout.index_has_checksum, true)))
      metadata.lacking = name;
  }
  return list_in(settings, "codecs");
}

void refuse_extensions(const Json& array) {
  constexpr std::array kKnown{"zarr_format", "node_type", "shape",      "data_type",       "chunk_grid",
                              "fill_value",  "codecs",    "attributes", "dimension_names", "chunk_key_encoding"};
  for (const auto& [key, value] : array.items()) {
    if (std::ranges::count(kKnown, key) > 0 || value.empty() || entry(value, "must_understand") == false) continue;
    throw Unsupported(fmt::format("uses the extension {}, which Tutti does not know", excerpt(key)));
  }
}

}  // namespace

Attributes attributes_from(const Json& object) {
  if (!object.is_object() && !object.is_null()) throw Unreadable("its attributes are not a JSON object");
  Attributes attributes;
  for (const auto& [key, value] : object.items()) {
    if (!value.is_null()) attributes[key] = attribute_from(value);
  }
  return attributes;
}

Metadata metadata_of_version_2(const Json& array, const Json& attributes) {
  if (entry(array, "zarr_format") != 2) throw Unreadable("'zarr_format' is not 2");
  Metadata metadata;
  metadata.shape = shape_in(array, "shape", 0);
  metadata.chunk = shape_in(array, "chunks", 1);
  metadata.type = data_type_from(entry(array, "dtype"), false);
  metadata.attributes = attributes_from(attributes);
  metadata.layout.separator = separator_in(array, "dimension_separator", '.');
  if (metadata.shape.empty()) metadata.layout.key_prefix = "0";
  const Json& order = entry(array, "order");
  if (order != "C" && order != "F") throw Unreadable(R"('order' must be "C" or "F")");
  Shape reversed(metadata.shape.size());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  if (order == "F") add_transpose(reversed, metadata);

  if (!array.contains("compressor")) throw Unreadable("'compressor' is missing");
  Json codecs = entry(array, "filters");
  if (!array["compressor"].is_null()) codecs.push_back(array["compressor"]);
  finish(array, codecs, metadata);

  // Here xarray keeps its _FillValue in Zarr's own fill_value.
  const Json& names = entry(attributes, "_ARRAY_DIMENSIONS");
  name_dimensions(names, metadata);
  metadata.attributes.erase("_ARRAY_DIMENSIONS");
  const Json& fill = entry(array, "fill_value");
  const Leaf& leaf = metadata.type.leaves.front();
  if (!names.is_null() && !fill.is_null() && !fill.is_boolean() && !metadata.type.is_structured() && leaf.scalar &&
      leaf.scalar->is_text() == (fill.is_string() && !number_in(fill))) {
    const bool is_base64 = leaf.scalar->is_text() && leaf.text == ZarrLayout::Text::as_stored;
    metadata.attributes["_FillValue"] =
        is_base64 ? Attribute{Attribute::Kind::text, from_base64(fill), {}} : attribute_from(fill);
  }
  return metadata;
}

Metadata metadata_of_version_3(const Json& array) {
  if (entry(array, "zarr_format") != 3) throw Unreadable("'zarr_format' is not 3");
  if (!array.contains("fill_value")) throw Unreadable("'fill_value' is missing");
  refuse_extensions(array);
  Metadata metadata;
  metadata.shape = shape_in(array, "shape", 0);
  const Json& grid = entry(array, "chunk_grid");
  if (name_in(grid) != "regular") {
    throw Unsupported(fmt::format("has the chunk grid {}. Store it in chunks of one shape", excerpt(name_in(grid))));
  }
  metadata.chunk = shape_in(settings_in(grid), "chunk_shape", 1);
  metadata.attributes = attributes_from(entry(array, "attributes"));
  name_dimensions(entry(array, "dimension_names"), metadata);

  const Json& keys = entry(array, "chunk_key_encoding");
  const bool is_default = name_in(keys) == "default";
  if (!is_default && name_in(keys) != "v2") {
    throw Unsupported(fmt::format("has the chunk key encoding {}, which Tutti does not know", excerpt(name_in(keys))));
  }
  ZarrLayout& layout = metadata.layout;
  layout.separator = separator_in(settings_in(keys), "separator", is_default ? '/' : '.');
  if (is_default) layout.key_prefix = metadata.shape.empty() ? "c" : std::string{'c', layout.separator};
  if (!is_default && metadata.shape.empty()) layout.key_prefix = "0";

  const Json& outer = list_in(array, "codecs");
  const bool is_sharded = outer.size() == 1 && name_in(outer[0]) == "sharding_indexed" && !metadata.shape.empty();
  const Json& codecs = is_sharded ? describe_shards(settings_in(outer[0]), metadata) : outer;
  metadata.type = data_type_from(entry(array, "data_type"), is_big_endian(codecs));
  finish(array, codecs, metadata);

  // xarray writes a real _FillValue as the bytes of a double.
  const std::optional<Scalar>& scalar = metadata.type.leaves.front().scalar;
  const std::string mark = text_attribute(metadata.attributes, "_FillValue");
  if (scalar && !scalar->is_text() && mark.size() == 12 && mark.ends_with('=')) {
    const std::string bytes = from_base64(mark);
    metadata.attributes["_FillValue"] = {
        Attribute::Kind::reals, {}, {std::bit_cast<double>(little_endian(std::as_bytes(std::span(bytes))))}};
  }
  return metadata;
}

}  // namespace tutti::io::zarr
