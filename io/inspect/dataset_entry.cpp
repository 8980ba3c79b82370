#include "io/inspect/dataset_entry.h"

#include <hdf5.h>

#include <array>
#include <map>

#include "io/hdf5/storage_checks.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

using hdf5::Handle;

constexpr int kMostMembers = 200;
constexpr std::size_t kLongestAttribute = 4096;

std::string take_text(char* text) {
  std::string copy = text == nullptr ? "" : text;
  H5free_memory(text);
  return copy;
}

Variable describe_type(Handle type, Shape shape, std::string member) {
  if (H5Tget_class(type.get()) == H5T_ARRAY) {
    std::array<hsize_t, H5S_MAX_RANK> extents{};
    const int rank = std::max(H5Tget_array_dims2(type.get(), extents.data()), 0);
    shape.insert(shape.end(), extents.begin(), extents.begin() + rank);
    type = Handle(H5Tget_super(type.get()));
  }
  Variable variable;
  variable.member = std::move(member);
  variable.shape = std::move(shape);
  const auto set = [&](Variable::Kind kind, std::string name) {
    variable.kind = kind;
    variable.type = std::move(name);
  };
  const std::size_t bits = 8 * H5Tget_size(type.get());
  const char* order = bits > 8 && H5Tget_order(type.get()) == H5T_ORDER_BE ? " (big-endian)" : "";
  switch (H5Tget_class(type.get())) {
    case H5T_INTEGER:
      set(Variable::Kind::integer,
          fmt::format("{}int{}{}", H5Tget_sign(type.get()) == H5T_SGN_NONE ? "u" : "", bits, order));
      break;
    case H5T_FLOAT:
      set(Variable::Kind::real, fmt::format("float{}{}", bits, order));
      break;
    case H5T_STRING:
      set(Variable::Kind::names, "text");
      break;
    case H5T_ENUM:
      variable.enum_size = H5Tget_nmembers(type.get());
      set(Variable::Kind::names, fmt::format("enum of {}", variable.enum_size));
      if (variable.enum_size == 2 && H5Tget_member_index(type.get(), "TRUE") >= 0) set(Variable::Kind::integer, "bool");
      break;
    case H5T_VLEN:
      set(Variable::Kind::other, "ragged");
      break;
    case H5T_COMPOUND:
      set(Variable::Kind::other, "compound");
      break;
    case H5T_REFERENCE:
      set(Variable::Kind::other, "reference");
      break;
    default:
      set(Variable::Kind::other, "opaque");
  }
  return variable;
}

std::vector<Variable> variables_of(Handle type, const Shape& shape) {
  if (H5Tget_class(type.get()) != H5T_COMPOUND) return {describe_type(std::move(type), shape, {})};
  std::vector<Variable> members;
  for (int index = 0; index < std::min(H5Tget_nmembers(type.get()), kMostMembers); ++index) {
    members.push_back(describe_type(Handle(H5Tget_member_type(type.get(), index)), shape,
                                    take_text(H5Tget_member_name(type.get(), index))));
  }
  return members;
}

std::string describe_filter(const Handle& creation, unsigned index) {
  const std::map<H5Z_filter_t, const char*> known{
      {1, "gzip"},           {2, "shuffle"}, {3, "fletcher32"}, {4, "szip"},      {5, "nbit"},
      {6, "scaleoffset"},    {307, "bzip2"}, {32000, "lzf"},    {32001, "blosc"}, {32004, "lz4"},
      {32008, "bitshuffle"}, {32013, "zfp"}, {32015, "zstd"},   {32026, "blosc2"}};
  const H5Z_filter_t id = H5Pget_filter2(creation.get(), index, nullptr, nullptr, nullptr, 0, nullptr, nullptr);
  const std::string name = known.contains(id) ? known.at(id) : fmt::format("filter {}", id);
  return H5Zfilter_avail(id) > 0 ? name : name + " (MISSING)";
}

void describe_storage(const Handle& dataset, DatasetEntry& entry) {
  const Handle creation(H5Dget_create_plist(dataset.get()));
  const H5D_layout_t layout = H5Pget_layout(creation.get());
  entry.layout = layout == H5D_VIRTUAL ? "virtual" : layout == H5D_COMPACT ? "compact" : "contiguous";
  if (H5Pget_external_count(creation.get()) > 0) entry.layout = "external";
  if (layout == H5D_CHUNKED) {
    std::array<hsize_t, H5S_MAX_RANK> extents{};
    H5Pget_chunk(creation.get(), extents.size(), extents.data());
    entry.chunk.assign(extents.begin(), extents.begin() + std::ssize(entry.shape));
    entry.layout = "chunks " + to_string(entry.chunk);
    if (std::ranges::any_of(entry.chunk, [](std::int64_t n) { return n < 1; })) {
      entry.chunk.clear();
      reject("its chunk shape is damaged");
    }
  }
  for (int index = 0; index < H5Pget_nfilters(creation.get()); ++index) {
    entry.filters.push_back(describe_filter(creation, index));
  }
  hdf5::check_storage(dataset, "it");
}

Handle single_attribute(const Handle& object, const char* name) {
  if (H5Aexists(object.get(), name) <= 0) return Handle();
  Handle attribute(H5Aopen(object.get(), name, H5P_DEFAULT));
  const Handle space(H5Aget_space(attribute.get()));
  return H5Sget_simple_extent_npoints(space.get()) == 1 ? std::move(attribute) : Handle();
}

std::optional<double> number_attribute(const Handle& object, const char* name) {
  const Handle attribute = single_attribute(object, name);
  double value = 0;
  return attribute && H5Aread(attribute.get(), H5T_NATIVE_DOUBLE, &value) >= 0 ? std::optional(value) : std::nullopt;
}

}  // namespace

std::string text_attribute(const Handle& object, const char* name) {
  const Handle attribute = single_attribute(object, name);
  const Handle type(H5Aget_type(attribute.get()));
  if (H5Tget_class(type.get()) != H5T_STRING || H5Tget_size(type.get()) >= kLongestAttribute) return {};
  if (char* text = nullptr; H5Tis_variable_str(type.get()) > 0) {
    return H5Aread(attribute.get(), type.get(), static_cast<void*>(&text)) < 0 ? "" : take_text(text);
  }
  std::array<char, kLongestAttribute> text{};
  return H5Aread(attribute.get(), type.get(), text.data()) < 0 ? "" : text.data();
}

DatasetEntry describe_dataset(const Handle& dataset) {
  DatasetEntry entry;
  const Handle space(H5Dget_space(dataset.get()));
  std::array<hsize_t, H5S_MAX_RANK> extents{};
  const int rank = std::max(H5Sget_simple_extent_dims(space.get(), extents.data(), nullptr), 0);
  entry.shape.assign(extents.begin(), extents.begin() + rank);
  if (H5Sget_simple_extent_type(space.get()) == H5S_NULL) entry.shape = {0};

  Handle type(H5Dget_type(dataset.get()));
  entry.value_bytes = H5Tget_size(type.get());
  entry.variables = variables_of(std::move(type), entry.shape);
  entry.is_axis = text_attribute(dataset, "CLASS") == "DIMENSION_SCALE";
  entry.is_packed = number_attribute(dataset, "scale_factor") || number_attribute(dataset, "add_offset");
  entry.fill_value = number_attribute(dataset, "_FillValue");
  try {
    describe_storage(dataset, entry);
    for (const Variable& variable : entry.variables) {
      double count = 1;
      for (const std::int64_t extent : variable.shape) count *= static_cast<double>(std::max<hsize_t>(extent, 1));
      if (count > kMaxElements) reject("it passes the limit of 2^46 values; its header may be damaged");
    }
  } catch (const InputError& error) {
    entry.problem = error.what();
  }
  return entry;
}

}  // namespace tutti::io
