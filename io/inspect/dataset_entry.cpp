#include "io/inspect/dataset_entry.h"

#include <hdf5.h>

#include <array>
#include <map>

#include "io/formats/hdf5/attributes.h"
#include "io/formats/hdf5/other_formats.h"
#include "io/formats/hdf5/storage_checks.h"
#include "io/formats/hdf5/value_type.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

using hdf5::Handle;

constexpr int kMostMembers = 200;
constexpr double kMostChunksCounted = 200'000;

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

void describe_packing(const Handle& dataset, Variable& variable) {
  hdf5::StoredArray array;
  array.member = variable.member;
  const hdf5::Scalar stored = hdf5::ValueType(dataset, array).in_file().scalar;
  hdf5::Scalar meant = stored;
  variable.packing = hdf5::packing_of(dataset, meant, "it cannot be read");
  if (meant.kind == stored.kind) return;
  variable.unsigned_bits = 8 * stored.bytes;
  variable.type = fmt::format("u{}", variable.type);
}

bool has_few_chunks(const DatasetEntry& entry) {
  double chunks = 1;
  for (std::size_t axis = 0; axis < entry.chunk.size(); ++axis) {
    chunks *= static_cast<double>(ceil_div(entry.shape[axis], entry.chunk[axis]));
  }
  return chunks <= kMostChunksCounted;
}

// As training sees it: with the records that it lacks, and with texts in place of letters.
void describe_netcdf_axes(const Handle& dataset, hdf5::Dimensions& dimensions, DatasetEntry& entry) {
  for (std::size_t axis = 0; const hdf5::Dimension& dimension : dimensions.of(dataset, entry.path)) {
    entry.has_holes = entry.has_holes || dimension.unlimited_length > entry.shape[axis];
    for (Variable& each : entry.variables) each.shape[axis] = std::max(each.shape[axis], dimension.unlimited_length);
    ++axis;
  }
  if (entry.shape.size() < 2 || entry.shape.back() == 0 || !hdf5::holds_letters(dataset)) return;
  entry.letters = entry.shape.back();
  entry.value_bytes = entry.letters;
  for (Shape* shape : {&entry.shape, &entry.chunk, &entry.variables.at(0).shape}) {
    if (!shape->empty()) shape->pop_back();
  }
}

}  // namespace

DatasetEntry describe_dataset(const Handle& dataset, const std::string& path, hdf5::Dimensions& dimensions) {
  DatasetEntry entry;
  entry.path = path;
  const Handle space(H5Dget_space(dataset.get()));
  std::array<hsize_t, H5S_MAX_RANK> extents{};
  const int rank = std::max(H5Sget_simple_extent_dims(space.get(), extents.data(), nullptr), 0);
  entry.shape.assign(extents.begin(), extents.begin() + rank);
  if (H5Sget_simple_extent_type(space.get()) == H5S_NULL) entry.shape = {0};

  Handle type(H5Dget_type(dataset.get()));
  entry.value_bytes = H5Tget_size(type.get());
  entry.variables = variables_of(std::move(type), entry.shape);
  entry.is_axis = hdf5::text_attribute(dataset, "CLASS") == "DIMENSION_SCALE";
  if (hdf5::is_bare_dimension(dataset)) {
    entry.variables.assign(1, {});
    entry.variables[0].shape = entry.shape;
    entry.variables[0].type = "dimension";
    return entry;
  }
  try {
    describe_storage(dataset, entry);
    for (const Variable& variable : entry.variables) {
      double count = 1;
      for (const std::int64_t extent : variable.shape) count *= static_cast<double>(std::max<hsize_t>(extent, 1));
      if (count > kMaxElements) reject("it passes the limit of 2^46 values; its header may be damaged");
    }
    hdf5::refuse_matlab_object(dataset, "it");
    entry.has_holes = has_few_chunks(entry) && hdf5::has_holes(dataset);
    describe_netcdf_axes(dataset, dimensions, entry);
    for (Variable& variable : entry.variables) {
      if (variable.kind != Variable::Kind::other) describe_packing(dataset, variable);
    }
  } catch (const InputError& error) {
    entry.problem = error.what();
  }
  return entry;
}

}  // namespace tutti::io
