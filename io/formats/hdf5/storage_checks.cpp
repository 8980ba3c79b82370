#include "io/formats/hdf5/storage_checks.h"

#include <hdf5.h>

#include <array>

#include "io/formats/hdf5/netcdf.h"
#include "io/formats/hdf5/virtual_dataset.h"
#include "runtime/base/error.h"
#include "runtime/base/range.h"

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

hssize_t count_values(const Handle& dataset) {
  return H5Sget_simple_extent_npoints(Handle(H5Dget_space(dataset.get())).get());
}

bool lacks_chunks(const Handle& dataset, const Handle& creation) {
  const Handle space(H5Dget_space(dataset.get()));
  std::array<hsize_t, H5S_MAX_RANK> extents{};
  std::array<hsize_t, H5S_MAX_RANK> chunk{};
  H5Sget_simple_extent_dims(space.get(), extents.data(), nullptr);
  const int axes = H5Pget_chunk(creation.get(), H5S_MAX_RANK, chunk.data());
  hsize_t all = 1;
  for (int axis = 0; axis < axes; ++axis) all *= ceil_div(extents.at(axis), std::max<hsize_t>(chunk.at(axis), 1));
  hsize_t stored = 0;
  return H5Dget_num_chunks(dataset.get(), space.get(), &stored) >= 0 && stored < all;
}

// A source counts only if it is taken whole: else its holes may lie in the rest.
bool lacks_sources(const Handle& dataset, const Handle& creation) {
  hssize_t mapped = 0;
  for (std::size_t mapping = 0, mappings = count_mappings(creation); mapping < mappings; ++mapping) {
    const hssize_t values = H5Sget_select_npoints(Handle(H5Pget_virtual_vspace(creation.get(), mapping)).get());
    if (values < 0) return false;  // it grows with its sources
    mapped += values;
    const Handle source = open_source(dataset, creation, mapping, "a dataset").dataset;
    if (source && values == count_values(source) && has_holes(source)) return true;
  }
  return mapped < count_values(dataset) && !has_chosen_fill(dataset);
}

}  // namespace

void check_storage(const Handle& dataset, const std::string& label) { check(dataset, label, 0); }

bool has_chosen_fill(const Handle& dataset) {
  const Handle creation(H5Dget_create_plist(dataset.get()));
  H5D_fill_value_t fill = H5D_FILL_VALUE_UNDEFINED;
  H5D_fill_time_t time = H5D_FILL_TIME_IFSET;
  H5Pfill_value_defined(creation.get(), &fill);
  H5Pget_fill_time(creation.get(), &time);
  return fill == H5D_FILL_VALUE_USER_DEFINED && time != H5D_FILL_TIME_NEVER && !is_netcdf(dataset);
}

bool has_holes(const Handle& dataset) {
  const Handle creation(H5Dget_create_plist(dataset.get()));
  const H5D_layout_t layout = H5Pget_layout(creation.get());
  if (layout == H5D_VIRTUAL) return lacks_sources(dataset, creation);
  if (count_values(dataset) <= 0 || has_chosen_fill(dataset)) return false;
  return layout == H5D_CHUNKED ? lacks_chunks(dataset, creation) : H5Dget_storage_size(dataset.get()) == 0;
}

}  // namespace tutti::io::hdf5
