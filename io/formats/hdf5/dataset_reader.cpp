#include "io/formats/hdf5/dataset_reader.h"

#include <hdf5.h>

#include <cerrno>
#include <cstring>

#include "io/formats/arrays/plain_file.h"
#include "io/formats/hdf5/dataset.h"
#include "io/formats/hdf5/value_type.h"
#include "runtime/base/error.h"

namespace tutti::io::hdf5 {
namespace {

using Extents = std::array<hsize_t, kMostAxes>;

Extents origin_of(const StoredArray& array, const Box& box) {
  Extents origin{};
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) origin[axis] = box[axis].begin;
  return origin;
}

// Whether a text or a ragged row lies anywhere within the type, or with `counts_itself` is the type.
bool has_heap_values(const Handle& type, bool counts_itself) {
  const H5T_class_t kind = H5Tget_class(type.get());
  if (counts_itself && (kind == H5T_VLEN || H5Tis_variable_str(type.get()) > 0)) return true;
  if (kind == H5T_VLEN || kind == H5T_ARRAY) return has_heap_values(Handle(H5Tget_super(type.get())), true);
  for (int member = 0; kind == H5T_COMPOUND && member < H5Tget_nmembers(type.get()); ++member) {
    if (has_heap_values(Handle(H5Tget_member_type(type.get(), member)), true)) return true;
  }
  return false;
}

}  // namespace

void DatasetReader::open(const StoredArray& array) {
  const Lock lock;
  if (!file_) file_ = Handle(H5Fopen(array.file.c_str(), H5F_ACC_RDONLY, lock_free_access().get()));
  if (!file_) file_ = open_file(array.file);  // which says why, but allocates
  dataset_ = open_dataset(file_, array.file, array.name);
  memory_type_ = array.access == StoredArray::Access::library ? ValueType::memory_type(dataset_, array)
                                                              : Handle(H5Dget_type(dataset_.get()));
  const Handle space(H5Dget_space(dataset_.get()));
  if (H5Sget_simple_extent_ndims(space.get()) != std::ssize(array.shape) ||
      std::cmp_not_equal(H5Tget_size(memory_type_.get()), array.record.bytes)) {
    reject("{} has changed since the run began. Leave data files alone while they are in use", array.label());
  }
  array_ = &array;
  // HDF5 reads such values through the handle of whoever opened the dataset first, even once that is closed. So no
  // thread may find it open.
  if (has_heap_values(Handle(H5Dget_type(dataset_.get())), false)) dataset_ = Handle();
}

Handle DatasetReader::dataset() const {
  if (!dataset_) return open_dataset(file_, array_->file, array_->name);
  H5Iinc_ref(dataset_.get());
  return Handle(dataset_.get());
}

void DatasetReader::close() {
  dataset_ = Handle();
  file_ = Handle();
}

std::size_t DatasetReader::stored_bytes_of(const Box& chunk) const {
  if (!within_extent(*array_, chunk)) return 0;
  const Lock lock;
  hsize_t bytes = 0;
  return H5Dget_chunk_storage_size(dataset().get(), origin_of(*array_, chunk).data(), &bytes) < 0 ? 0 : bytes;
}

std::optional<std::uint32_t> DatasetReader::read_stored_chunk(const Box& chunk,
                                                              std::span<std::byte> destination) const {
  const Lock lock;
  std::uint32_t skipped = 0;
  const Extents origin = origin_of(*array_, chunk);
#if H5_VERSION_GE(2, 0, 0)
  std::size_t bytes = destination.size();
  const herr_t status =
      H5Dread_chunk2(dataset().get(), H5P_DEFAULT, origin.data(), &skipped, destination.data(), &bytes);
  if (bytes != destination.size()) return std::nullopt;
#else
  const herr_t status = H5Dread_chunk(dataset().get(), H5P_DEFAULT, origin.data(), &skipped, destination.data());
#endif
  return status < 0 ? std::nullopt : std::optional(skipped);
}

void DatasetReader::read(const Box& in_memory, std::byte* destination) const {
  std::memset(destination, 0, bytes_of(*array_, in_memory));  // what was never written may be left untouched
  const std::optional<Box> in_dataset = within_extent(*array_, in_memory);
  if (!in_dataset) return;
  const Box& box = *in_dataset;
  const std::size_t axes = array_->shape.size();
  const Extents origin{};
  const Extents start = origin_of(*array_, box);
  Extents count{};
  Extents room{};
  for (std::size_t axis = 0; axis < axes; ++axis) {
    count[axis] = box[axis].size();
    room[axis] = in_memory[axis].size();
  }
  const Lock lock;
  const Handle opened = dataset();
  const Handle file_space(H5Dget_space(opened.get()));
  const Handle memory_space(H5Screate_simple(static_cast<int>(axes), room.data(), nullptr));
  if (axes > 0) {
    H5Sselect_hyperslab(file_space.get(), H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr);
    H5Sselect_hyperslab(memory_space.get(), H5S_SELECT_SET, origin.data(), nullptr, count.data(), nullptr);
  }
  errno = 0;
  if (H5Dread(opened.get(), memory_type_.get(), memory_space.get(), file_space.get(), H5P_DEFAULT, destination) < 0) {
    throw Unreadable(last_error());
  }
  // HDF5 takes a source that it cannot open for one that is not written yet.
  if (errno == EMFILE || errno == ENFILE) {
    reject("{} has more sources than may be open at once. Raise the limit with ulimit -n", array_->label());
  }
}

void DatasetReader::release(const std::byte* pointers, std::int64_t stride, std::int64_t count) {
  const Lock lock;
  for (std::int64_t i = 0; i < count; ++i) H5free_memory(*reinterpret_cast<void* const*>(pointers + i * stride));
}

}  // namespace tutti::io::hdf5
