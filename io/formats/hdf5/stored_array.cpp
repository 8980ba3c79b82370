#include "io/formats/hdf5/stored_array.h"

#include <fnmatch.h>
#include <hdf5.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "io/formats/hdf5/identity.h"
#include "io/formats/hdf5/other_formats.h"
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
  double count = 1;
  for (const std::int64_t length : array.shape) count *= static_cast<double>(std::max<hsize_t>(length, 1));
  if (count > static_cast<double>(kMaxElements)) reject("{} has more than 2^46 values", array.label());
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

// Gives whether ChunkDecoder can decode all chunks.
bool describe_chunks(const Handle& creation, std::int64_t record_bytes, StoredArray& array) {
  std::array<hsize_t, H5S_MAX_RANK> extents{};
  H5Pget_chunk(creation.get(), H5S_MAX_RANK, extents.data());
  array.chunk.assign(extents.begin(), extents.begin() + std::ssize(array.shape));
  auto bytes = static_cast<double>(record_bytes);
  for (const std::int64_t extent : array.chunk) bytes *= static_cast<double>(extent);
  if (bytes < 1 || bytes > static_cast<double>(kLargestChunkBytes)) {
    reject("{} has chunks of shape {}, but a chunk may take at most {}. Store it in smaller chunks, as h5repack does",
           array.label(), to_string(array.chunk), format_bytes(kLargestChunkBytes));
  }
  for (int index = 0; index < H5Pget_nfilters(creation.get()); ++index) {
    std::size_t count = 1;
    Filter& filter = array.filters.emplace_back();
    filter.id = H5Pget_filter2(creation.get(), index, nullptr, &count, &filter.parameter, 0, nullptr, nullptr);
  }
  unsigned options = 0;
  H5Pget_chunk_opts(creation.get(), &options);
  return options == 0 && std::ranges::all_of(array.filters, ChunkDecoder::knows);
}

// Gives whether the values lie at one address, in the file that was opened rather than in one that it links to.
bool describe_address(const Handle& dataset, const Handle& creation, std::int64_t record_bytes, StoredArray& array) {
  std::string holder(array.file.size() + 1, ' ');
  const ssize_t length = H5Fget_name(dataset.get(), holder.data(), holder.size());
  holder.pop_back();
  const double bytes = static_cast<double>(element_count(array.shape)) * static_cast<double>(record_bytes);
  array.address = static_cast<std::int64_t>(H5Dget_offset(dataset.get()));
  return length == std::ssize(holder) && holder == array.file && H5Pget_external_count(creation.get()) == 0 &&
         array.address >= 0 && static_cast<double>(H5Dget_storage_size(dataset.get())) == bytes;
}

}  // namespace

std::string StoredArray::label() const { return fmt::format("'{}', dataset '{}'", file, name); }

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
  array.packing = packing_of(dataset, array.record.scalar, label);
  const bool is_unallocated = layout == H5D_CONTIGUOUS && H5Dget_storage_size(dataset.get()) == 0;
  array.may_have_holes = (layout == H5D_CHUNKED || is_unallocated) && !has_chosen_fill(dataset);
  array.ends_in_letters = array.shape.size() > (holds_one_sample ? 0 : 1) && holds_letters(dataset);
  if (array.ends_in_letters) {
    array.record.scalar.bytes = array.shape.back();
    if (!array.dimensions.empty()) array.dimensions.pop_back();
  }
  return array;
}

std::vector<std::string> find_groups(const Handle& file, const std::string& pattern) {
  const auto collect = [](hid_t /*group*/, const char* name, const auto* /*link*/, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  std::vector<std::string> paths{""};
  std::istringstream levels(pattern);
  for (std::string level; std::getline(levels, level, '/');) {
    if (level.empty()) continue;
    for (const std::string& parent : std::exchange(paths, {})) {
      std::vector<std::string> names;
      if (H5Literate_by_name(file.get(), (parent + "/").c_str(), H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, collect,
                             &names, H5P_DEFAULT) < 0) {
        reject("the group '{}/' cannot be listed ({}). The file may be damaged", parent, last_error());
      }
      for (const std::string& name : names) {
        if (fnmatch(level.c_str(), name.c_str(), 0) != 0) continue;
        // What cannot be opened stays in, so that a broken link is an error rather than a lost sample.
        const std::string path = fmt::format("{}/{}", parent, name);
        const Handle object(H5Oopen(file.get(), path.c_str(), H5P_DEFAULT));
        if (!object || H5Iget_type(object.get()) == H5I_GROUP) paths.push_back(path);
      }
    }
  }
  return paths;
}

}  // namespace tutti::io::hdf5
