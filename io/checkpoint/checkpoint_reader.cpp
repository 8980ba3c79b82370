#include <libdeflate.h>

#include <cerrno>
#include <cstring>
#include <vector>

#include "io/checkpoint/fields.h"
#include "io/files/lookup.h"
#include "io/formats/hdf5/selection.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

using hdf5::Handle;
using hdf5::Lock;

Shape shape_of(const Handle& dataset) {
  const Handle space(H5Dget_space(dataset.get()));
  std::vector<hsize_t> extents(std::max(0, H5Sget_simple_extent_ndims(space.get())));
  H5Sget_simple_extent_dims(space.get(), extents.data(), nullptr);
  return {extents.begin(), extents.end()};
}

// HDF5 fails alike on bad bytes and on a failed system call, and only errno tells them apart.
template <class Work>
auto attempt(Work work) {
  return with_retries([&] {
    const Lock lock;
    errno = 0;
    return work();
  });
}

void require_no_system_error(const std::string& path) {
  // These come of the library's own searches, and of addresses in a damaged file.
  if (errno == 0 || errno == ENOENT || errno == ENOTTY || errno == EINVAL || errno == EOVERFLOW) return;
  throw SystemFailure(
      fmt::format("cannot read the checkpoint '{}': {}. It stays as it is; try again once it can be read", path,
                  last_system_error()));
}

}  // namespace

CheckpointReader::CheckpointReader(std::string path) : path_(std::move(path)) {
  require_readable(path_, "checkpoint");
  attempt([&] { open(); });
}

void CheckpointReader::open() {
  file_ = Handle();
  file_ = Handle(H5Fopen(path_.c_str(), H5F_ACC_RDONLY, hdf5::lock_free_access().get()));
  check(bool(file_), "it is cut short, or no HDF5 file");
  std::int64_t format = 0;
  get(file_, checkpoint::kFormatAttribute, H5T_NATIVE_INT64, &format);
  if (format > kCheckpointFormat) {
    reject(
        "the checkpoint '{}' has format version {}, and this Tutti reads up to {}. Use the newer Tutti that wrote it",
        path_, format, kCheckpointFormat);
  }
  checkpoint::for_each_field(
      header_,
      [&](const char* name, hid_t type, void* value) {
        if (!checkpoint::may_be_absent(name) || H5Aexists(file_.get(), name) != 0) get(file_, name, type, value);
      },
      [&](const char* name, std::string& value) {
        const htri_t present =
            std::strcmp(name, checkpoint::kRecord) == 0 ? H5Lexists(file_.get(), name, H5P_DEFAULT) : 1;
        check(present >= 0, "its list of tensors is unreadable");
        if (present > 0) value = text(name);
      });
  check(header_.progress.iteration > 0 && header_.progress.optimizer_step > 0 && header_.batch_size > 0,
        "its iteration or batch size is below 1");
}

void CheckpointReader::verify() const {
  std::vector<std::string> names;
  const auto collect = [](hid_t, const char* name, const auto*, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  attempt([&] {
    names.clear();
    check(H5Lvisit(file_.get(), H5_INDEX_NAME, H5_ITER_NATIVE, collect, &names) >= 0,
          "its list of tensors is unreadable");
  });
  for (const std::string& name : names) attempt([&] { verify(name); });
}

void CheckpointReader::verify(const std::string& name) const {
  constexpr std::int64_t kPieceValues = std::int64_t{1} << 20;
  const Handle object(H5Oopen(file_.get(), name.c_str(), H5P_DEFAULT));
  check(bool(object), name + " is unreadable");
  const Shape shape = H5Iget_type(object.get()) == H5I_DATASET ? shape_of(object) : Shape{};
  if (shape.empty()) return;  // a group, or a text of the header

  const DType dtype = H5Tget_size(Handle(H5Dget_type(object.get())).get()) == sizeof(double) ? DType::f64 : DType::f32;
  const std::int64_t row_length = std::max<std::int64_t>(1, element_count(axes_from(shape, 1)));
  const std::int64_t step = ceil_div(kPieceValues, row_length);
  std::vector<std::byte> piece;
  std::uint32_t checksum = 0;
  for (std::int64_t row = 0; row < shape[0]; row += step) {
    const Range rows{row, std::min(row + step, shape[0])};
    piece.resize(rows.size() * row_length * size_of(dtype));
    read_once(name, shape, dtype, rows, piece.data());
    checksum = libdeflate_crc32(checksum, piece.data(), piece.size());
  }
  std::uint32_t stored = 0;
  get(object, checkpoint::kChecksumAttribute, H5T_NATIVE_UINT32, &stored);
  check(checksum == stored, name + " does not match its checksum");
}

bool CheckpointReader::contains(const std::string& name) const {
  return attempt([&] {
    const Handle dataset(H5Dopen2(file_.get(), name.c_str(), H5P_DEFAULT));
    if (!dataset) require_no_system_error(path_);
    return bool(dataset);
  });
}

void CheckpointReader::read(const std::string& name, const Shape& shape, DType dtype, Range rows,
                            void* destination) const {
  attempt([&] { read_once(name, shape, dtype, rows, destination); });
}

void CheckpointReader::read_once(const std::string& name, const Shape& shape, DType dtype, Range rows,
                                 void* destination) const {
  const Handle dataset(H5Dopen2(file_.get(), name.c_str(), H5P_DEFAULT));
  check(dataset && shape_of(dataset) == shape, fmt::format("it has no {} of shape {}", name, to_string(shape)));
  const hdf5::RowSelection selection(dataset, shape, rows);
  check(H5Dread(dataset.get(), checkpoint::native_type(dtype), selection.in_memory(), selection.in_file(), H5P_DEFAULT,
                destination) >= 0,
        name + " is unreadable");
}

std::string CheckpointReader::text(const char* name) const {
  const Handle dataset(H5Dopen2(file_.get(), name, H5P_DEFAULT));
  const Handle type(H5Dget_type(dataset.get()));
  const std::string unreadable = fmt::format("{} is unreadable", name);
  check(type && H5Tget_class(type.get()) == H5T_STRING && H5Tis_variable_str(type.get()) == 0 &&
            shape_of(dataset).empty(),
        unreadable);
  std::string value(H5Tget_size(type.get()), '\0');
  check(H5Dread(dataset.get(), type.get(), H5S_ALL, H5S_ALL, H5P_DEFAULT, value.data()) >= 0, unreadable);
  value.pop_back();
  std::uint32_t stored = 0;
  get(dataset, checkpoint::kChecksumAttribute, H5T_NATIVE_UINT32, &stored);
  check(libdeflate_crc32(0, value.data(), value.size()) == stored, fmt::format("{} does not match its checksum", name));
  return value;
}

void CheckpointReader::get(const Handle& object, const char* name, hid_t type, void* value) const {
  const Handle attribute(H5Aopen(object.get(), name, H5P_DEFAULT));
  check(attribute && H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute.get())).get()) == 1 &&
            H5Aread(attribute.get(), type, value) >= 0,
        fmt::format("its attribute {} is unreadable", name));
}

void CheckpointReader::check(bool succeeded, const std::string& what) const {
  if (succeeded) return;
  require_no_system_error(path_);
  throw DamagedCheckpoint(fmt::format("the checkpoint '{}' is damaged: {}", path_, what));
}

}  // namespace tutti::io
