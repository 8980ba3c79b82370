#include "io/formats/hdf5/identity.h"

#include <hdf5.h>

#include "io/formats/arrays/plain_file.h"
#include "io/formats/hdf5/queries.h"

namespace tutti::io::hdf5 {

std::uint64_t identity_of(const Handle& dataset) {
#if H5_VERSION_GE(1, 12, 0)
  H5O_info2_t object{};
  if (H5Oget_info3(dataset.get(), &object, H5O_INFO_BASIC) < 0) return 0;
  const auto& place = object.token;
#else
  H5O_info_t object{};
  if (H5Oget_info2(dataset.get(), &object, H5O_INFO_BASIC) < 0) return 0;
  const auto& place = object.addr;
#endif
  return io::identity_of(file_that_holds(dataset).c_str(), std::as_bytes(std::span(&place, 1)));
}

}  // namespace tutti::io::hdf5
