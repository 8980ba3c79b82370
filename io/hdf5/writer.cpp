#include "io/hdf5/writer.h"

#include <vector>

#include "io/hdf5/selection.h"
#include "runtime/base/error.h"

namespace tutti::io::hdf5 {

Writer::Writer(const std::string& path) : path_(path), pending_(path) {
  const Lock lock;
  const Handle access = lock_free_access();
  const hid_t file = H5Fcreate(pending_.path().c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access.get());
  if (file < 0) reject("cannot create '{}' ({}). Choose a folder that you can write to", path, last_error());
  file_ = Handle(file);
}

void Writer::begin_dataset(const std::string& name, const Shape& shape, Element element) {
  const Lock lock;
  const std::vector<hsize_t> extents(shape.begin(), shape.end());
  const Handle space(H5Screate_simple(static_cast<int>(extents.size()), extents.data(), nullptr));
  const hid_t dataset =
      H5Dcreate2(file_.get(), name.c_str(), native_type(element), space.get(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
  check(dataset >= 0);
  dataset_ = Handle(dataset);
  shape_ = shape;
  element_ = element;
}

void Writer::write(Range rows, const void* values) {
  const Lock lock;
  const RowSelection selection(dataset_, shape_, rows);
  check(H5Dwrite(dataset_.get(), native_type(element_), selection.in_memory(), selection.in_file(), H5P_DEFAULT,
                 values) >= 0);
}

void Writer::commit() {
  const Lock lock;
  check(H5Fflush(file_.get(), H5F_SCOPE_LOCAL) >= 0);
  dataset_ = Handle();
  file_ = Handle();
  pending_.commit();
}

void Writer::check(bool succeeded) const {
  if (!succeeded) fail("cannot write '{}': {}", path_, last_error());
}

}  // namespace tutti::io::hdf5
