#include "io/hdf5/storage_checks.h"

#include <hdf5.h>

#include <array>

#include "io/hdf5/virtual_dataset.h"
#include "runtime/base/error.h"

namespace tutti::io::hdf5 {
namespace {

void check_filters(const Handle& creation, const std::string& label) {
  for (int index = 0; index < H5Pget_nfilters(creation.get()); ++index) {
    std::array<char, 64> name{};
    const H5Z_filter_t filter = H5Pget_filter2(creation.get(), static_cast<unsigned>(index), nullptr, nullptr, nullptr,
                                               name.size(), name.data(), nullptr);
    if (H5Zfilter_avail(filter) <= 0) {
      reject(
          "{} uses filter {} '{}', which this HDF5 library lacks. Set HDF5_PLUGIN_PATH to its plugin's folder, or "
          "store the data with gzip",
          label, filter, name.data());
    }
  }
}

void check(const Handle& dataset, const std::string& label, int depth) {
  const Handle creation(H5Dget_create_plist(dataset.get()));
  check_filters(creation, label);
  if (H5Pget_layout(creation.get()) != H5D_VIRTUAL) return;
  if (depth > 8) reject("{} is virtual, and its sources lead back to itself", label);
  const std::size_t mappings = count_mappings(creation);
  for (std::size_t mapping = 0; mapping < mappings; ++mapping) {
    const VirtualSource source = open_source(dataset, creation, mapping, label);
    if (source.dataset) check(source.dataset, label, depth + 1);
  }
}

}  // namespace

void check_storage(const Handle& dataset, const std::string& label) { check(dataset, label, 0); }

}  // namespace tutti::io::hdf5
