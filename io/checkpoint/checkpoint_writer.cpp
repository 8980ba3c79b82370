#include <libdeflate.h>

#include <vector>

#include "io/checkpoint/fields.h"
#include "io/formats/hdf5/close_file.h"
#include "io/formats/hdf5/selection.h"

namespace tutti::io {

using hdf5::Handle;
using hdf5::Lock;

CheckpointWriter::CheckpointWriter(const std::string& path, const CheckpointHeader& header)
    : path_(path), pending_(path) {
  const Lock lock;
  const Handle access = hdf5::unbuffered_access();
  H5Pset_libver_bounds(access.get(), H5F_LIBVER_V18, H5F_LIBVER_V18);  // the first with checksums on its own structures
  const hid_t file = H5Fcreate(pending_.path().c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access.get());
  check(file >= 0);
  file_ = Handle(file);
  set(file_, checkpoint::kFormatAttribute, H5T_NATIVE_INT64, &kCheckpointFormat);
  checkpoint::for_each_field(
      header, [&](const char* name, hid_t type, const void* value) { set(file_, name, type, value); },
      [&](const char* name, const std::string& text) {
        const Handle type(H5Tcopy(H5T_C_S1));
        H5Tset_size(type.get(), text.size() + 1);
        const Handle dataset = create(name, type.get(), {});
        check(H5Dwrite(dataset.get(), type.get(), H5S_ALL, H5S_ALL, H5P_DEFAULT, text.c_str()) >= 0);
        const std::uint32_t checksum = libdeflate_crc32(0, text.data(), text.size());
        set(dataset, checkpoint::kChecksumAttribute, H5T_NATIVE_UINT32, &checksum);
      });
}

void CheckpointWriter::write(const std::string& name, const Shape& shape, DType dtype, Range rows,
                             std::span<const std::byte> values) {
  checksum_ = libdeflate_crc32(rows.begin == 0 ? 0 : checksum_, values.data(), values.size());
  const Lock lock;
  const hid_t type = checkpoint::native_type(dtype);
  if (rows.begin == 0) dataset_ = create(name, type, shape);
  const hdf5::RowSelection selection(dataset_, shape, rows);
  check(H5Dwrite(dataset_.get(), type, selection.in_memory(), selection.in_file(), H5P_DEFAULT, values.data()) >= 0);
  if (rows.end < shape[0]) return;
  set(dataset_, checkpoint::kChecksumAttribute, H5T_NATIVE_UINT32, &checksum_);
}

void CheckpointWriter::commit() {
  {
    const Lock lock;
    check(H5Fflush(file_.get(), H5F_SCOPE_LOCAL) >= 0);
    dataset_ = Handle();
    check(hdf5::close_file(file_));
  }
  pending_.commit();
}

Handle CheckpointWriter::create(const std::string& name, hid_t type, const Shape& shape) {
  const std::vector<hsize_t> extents(shape.begin(), shape.end());
  const Handle space(H5Screate_simple(static_cast<int>(extents.size()), extents.data(), nullptr));
  const Handle link(H5Pcreate(H5P_LINK_CREATE));
  H5Pset_create_intermediate_group(link.get(), 1);
  const hid_t dataset = H5Dcreate2(file_.get(), name.c_str(), type, space.get(), link.get(), H5P_DEFAULT, H5P_DEFAULT);
  check(dataset >= 0);
  return Handle(dataset);
}

void CheckpointWriter::set(const Handle& object, const char* name, hid_t type, const void* value) const {
  const Handle space(H5Screate(H5S_SCALAR));
  const Handle attribute(H5Acreate2(object.get(), name, type, space.get(), H5P_DEFAULT, H5P_DEFAULT));
  check(attribute && H5Awrite(attribute.get(), type, value) >= 0);
}

void CheckpointWriter::check(bool succeeded) const {
  if (succeeded) return;
  std::string cause = hdf5::last_error();
  // Of HDF5's long account, the system's own words say the most.
  if (const std::size_t start = cause.find("error message = '"); start != std::string::npos) {
    cause = cause.substr(cause.find('\'', start) + 1);
    cause = cause.substr(0, cause.find('\''));
  }
  fail("cannot write the checkpoint '{}': {}. The earlier ones are intact", path_, cause);
}

}  // namespace tutti::io
