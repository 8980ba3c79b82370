#include "io/formats/hdf5/identity.h"

#include <hdf5.h>

#include <algorithm>
#include <string>

#include "io/formats/arrays/plain_file.h"

namespace tutti::io::hdf5 {
namespace {

std::string name_by(ssize_t (*get_name)(hid_t, char*, std::size_t), const Handle& object) {
  std::string name(std::max<ssize_t>(get_name(object.get(), nullptr, 0), 0), ' ');
  get_name(object.get(), name.data(), name.size() + 1);
  return name;
}

}  // namespace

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
  return io::identity_of(name_by(H5Fget_name, dataset).c_str(), std::as_bytes(std::span(&place, 1)));
}

}  // namespace tutti::io::hdf5
