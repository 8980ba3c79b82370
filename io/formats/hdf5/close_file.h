#pragma once

#include <hdf5.h>

#include "io/formats/hdf5/library.h"

namespace tutti::io::hdf5 {

// Needs a Lock. Unlike a Handle's destructor it tells of a failure, which NFS reports only on closing.
[[nodiscard]] inline bool close_file(Handle& file) {
  const hid_t id = file.get();
  H5Iinc_ref(id);
  file = Handle();
  return H5Fclose(id) >= 0;
}

}  // namespace tutti::io::hdf5
