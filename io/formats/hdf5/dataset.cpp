#include "io/formats/hdf5/dataset.h"

#include <hdf5.h>

#include <algorithm>
#include <array>

#include "io/formats/hdf5/attributes.h"
#include "io/formats/hdf5/filters.h"
#include "io/formats/hdf5/identity.h"
#include "io/formats/hdf5/other_formats.h"
#include "io/formats/hdf5/queries.h"
#include "io/formats/hdf5/storage_checks.h"
#include "io/formats/hdf5/value_type.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io::hdf5 {
namespace {

std::vector<std::string> some_datasets(const Handle& file) {
  constexpr std::size_t kMostNames = 20;
  std::vector<std::string> names;
  const auto collect = [](hid_t group, const char* name, const auto* link, void* list) -> herr_t {
    auto& found = *static_cast<std::vector<std::string>*>(list);
    const Handle dataset(link->type == H5L_TYPE_HARD ? H5Dopen2(group, name, H5P_DEFAULT) : -1);
    if (dataset && !is_bare_dimension(dataset)) found.emplace_back(name);
    return found.size() < kMostNames ? 0 : 1;
  };
  H5Lvisit(file.get(), H5_INDEX_NAME, H5_ITER_INC, collect, &names);
  return names;
}

Shape extent_of(const Handle& dataset, const std::string& label) {
  const Handle space(H5Dget_space(dataset.get()));
  std::array<hsize_t, H5S_MAX_RANK> extents{};
  const int rank = H5Sget_simple_extent_dims(space.get(), extents.data(), nullptr);
  if (rank < 0 || H5Sget_simple_extent_type(space.get()) == H5S_NULL) reject("{} holds no values", label);
  return {extents.begin(), extents.begin() + rank};
}

void describe_axes(const Handle& dataset, Dimensions& dimensions, StoredArray& array) {
  array.shape = array.extent = extent_of(dataset, array.label());
  for (std::size_t axis = 0; const Dimension& dimension : dimensions.of(dataset, array.name)) {
    array.dimensions.push_back(dimension.name);
    array.shape[axis] = std::max(array.shape[axis], dimension.unlimited_length);
    ++axis;
  }
  check_shape(array);
}

// netCDF moves a variable aside if a dimension has its name.
Handle open_namesake(const Handle& file, const std::string& path, const std::string& name) {
  const std::string moved = std::string(name).insert(name.rfind('/') + 1, "_nc4_non_coord_");
  Handle variable(H5Dopen2(file.get(), moved.c_str(), H5P_DEFAULT));
  if (!variable) reject("'{}': '{}' is a netCDF dimension without a variable, so it holds no values", path, name);
  return variable;
}

// Does nothing if the name leads nowhere.
void explain_other_object(const Handle& file, const std::string& path, const std::string& name) {
  if (H5Oexists_by_name(file.get(), name.c_str(), H5P_DEFAULT) <= 0) return;
  const std::string label = fmt::format("'{}', dataset '{}'", path, name);
  const Handle object(H5Oopen(file.get(), name.c_str(), H5P_DEFAULT));
  if (!object) reject("{} {}", label, why_object_is_unreadable(last_error()));
  refuse_matlab_object(object, label);
  if (H5Lexists(object.get(), "indptr", H5P_DEFAULT) > 0) {
    reject("{} is a sparse matrix. Store it as a dense array, which compression keeps small", label);
  }
}

bool has_default_fill(const Handle& dataset) {
  const H5T_class_t family = H5Tget_class(Handle(H5Dget_type(dataset.get())).get());
  return (family == H5T_INTEGER || family == H5T_FLOAT) && is_netcdf(dataset);
}

// Gives whether ChunkDecoder can decode all chunks.
bool describe_chunks(const Handle& creation, std::int64_t record_bytes, StoredArray& array) {
  std::array<hsize_t, H5S_MAX_RANK> extents{};
  H5Pget_chunk(creation.get(), H5S_MAX_RANK, extents.data());
  array.chunk.assign(extents.begin(), extents.begin() + std::ssize(array.shape));
  check_chunk(array, record_bytes);
  for (int index = 0; index < H5Pget_nfilters(creation.get()); ++index) {
    std::array<unsigned, 8> parameters{};
    std::size_t count = parameters.size();
    const int id = H5Pget_filter2(creation.get(), index, nullptr, &count, parameters.data(), 0, nullptr, nullptr);
    array.filters.push_back(filter_of(id, parameters));
  }
  unsigned options = 0;
  H5Pget_chunk_opts(creation.get(), &options);
  return options == 0 && std::ranges::count(array.filters, Filter::Codec::other, &Filter::codec) == 0;
}

// Gives whether the values lie at one address, in the file that was opened rather than in one that it links to.
bool describe_address(const Handle& dataset, const Handle& creation, std::int64_t record_bytes, StoredArray& array) {
  const double bytes = static_cast<double>(element_count(array.shape)) * static_cast<double>(record_bytes);
  array.address = static_cast<std::int64_t>(H5Dget_offset(dataset.get()));
  return file_that_holds(dataset) == array.file && H5Pget_external_count(creation.get()) == 0 && array.address >= 0 &&
         static_cast<double>(H5Dget_storage_size(dataset.get())) == bytes;
}

}  // namespace

Handle open_dataset(const Handle& file, const std::string& path, const std::string& name) {
  Handle dataset(H5Dopen2(file.get(), name.c_str(), H5P_DEFAULT));
  if (dataset) return is_bare_dimension(dataset) ? open_namesake(file, path, name) : std::move(dataset);
  const std::string cause = last_error();
  explain_other_object(file, path, name);
  const std::vector<std::string> names = some_datasets(file);
  if (names.empty()) reject("'{}' has no dataset '{}' ({}), and no other that can be opened", path, name, cause);
  reject("'{}' has no dataset '{}' ({}). Did you mean '{}'? Its datasets include: {}", path, name, cause,
         nearest(name, names), join(names));
}

StoredArray describe(const Handle& dataset, const std::string& path, const std::string& name, const std::string& member,
                     Dimensions& dimensions, bool holds_one_sample) {
  StoredArray array;
  array.file = path;
  array.name = name;
  array.member = member;
  array.identity = identity_of(dataset);
  const std::string label = array.label();
  refuse_matlab_object(dataset, label);
  check_storage(dataset, label);
  describe_axes(dataset, dimensions, array);
  const ValueType type(dataset, array);
  array.inner_shape = type.inner_shape();
  array.item_bytes = type.item_bytes();
  type.list_enum(array.enum_values, array.enum_names);

  const Handle creation(H5Dget_create_plist(dataset.get()));
  const H5D_layout_t layout = H5Pget_layout(creation.get());
  const std::int64_t record_bytes = type.in_file().bytes;
  array.is_virtual = layout == H5D_VIRTUAL;
  if (layout == H5D_CHUNKED && describe_chunks(creation, record_bytes, array) && type.is_raw()) {
    array.access = StoredArray::Access::raw_chunks;
  } else if (layout == H5D_CONTIGUOUS && type.is_raw() && describe_address(dataset, creation, record_bytes, array)) {
    array.access = StoredArray::Access::by_address;
  }
  array.record = array.access == StoredArray::Access::library ? type.in_memory() : type.in_file();
  array.packing = packing_of(attributes_of(dataset, label), array.record.scalar, has_default_fill(dataset), label);
  const bool is_unallocated = layout == H5D_CONTIGUOUS && H5Dget_storage_size(dataset.get()) == 0;
  array.may_have_holes = (layout == H5D_CHUNKED || is_unallocated) && !has_chosen_fill(dataset);
  if (holds_letters(dataset)) spell_last_axis(array, holds_one_sample);
  return array;
}

}  // namespace tutti::io::hdf5
