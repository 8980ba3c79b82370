#include "io/formats/hdf5/netcdf.h"

#include <hdf5.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "io/formats/hdf5/attributes.h"

namespace tutti::io::hdf5 {
namespace {

using Extents = std::array<hsize_t, H5S_MAX_RANK>;

constexpr hssize_t kMostUsers = 1 << 20;

Handle follow(const Handle& in_file, hobj_ref_t reference) {
  return Handle(H5Rdereference2(in_file.get(), H5P_DEFAULT, H5R_OBJECT, &reference));
}

// The first of each axis, or 0.
std::vector<hobj_ref_t> attached_scales(const Handle& dataset, int axes) {
  const Handle attribute(H5Aopen(dataset.get(), "DIMENSION_LIST", H5P_DEFAULT));
  const Handle type(H5Tvlen_create(H5T_STD_REF_OBJ));
  std::array<hvl_t, H5S_MAX_RANK> lists{};
  if (axes < 1 || H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute.get())).get()) != axes ||
      H5Aread(attribute.get(), type.get(), lists.data()) < 0) {
    return {};
  }
  std::vector<hobj_ref_t> scales;
  for (const hvl_t& list : std::span(lists).first(axes)) {
    scales.push_back(list.len > 0 ? *static_cast<const hobj_ref_t*>(list.p) : 0);
    H5free_memory(list.p);
  }
  return scales;
}

int count_axes(const Handle& dataset) { return H5Sget_simple_extent_ndims(Handle(H5Dget_space(dataset.get())).get()); }

// The dataset of each axis's dimension. A coordinate variable is its own.
std::vector<hobj_ref_t> scales_of(const Handle& dataset) {
  if (!has_attribute(dataset, "DIMENSION_LIST")) {
    hobj_ref_t own = 0;
    const bool is_scale = count_axes(dataset) == 1 && has_attribute(dataset, "_Netcdf4Dimid");
    return is_scale && H5Rcreate(&own, dataset.get(), ".", H5R_OBJECT, -1) >= 0 ? std::vector{own}
                                                                                : std::vector<hobj_ref_t>{};
  }
  std::vector<hobj_ref_t> scales = attached_scales(dataset, count_axes(dataset));
  if (std::ranges::count(scales, hobj_ref_t{0}) > 0) scales.clear();
  return scales;
}

// Writing a record extends only the variable that it belongs to.
std::int64_t unlimited_length_of(const Handle& scale) {
  Extents extents{};
  Extents limits{};
  H5Sget_simple_extent_dims(Handle(H5Dget_space(scale.get())).get(), extents.data(), limits.data());
  if (limits[0] != H5S_UNLIMITED) return 0;
  hsize_t length = extents[0];

  struct User {
    hobj_ref_t dataset;
    unsigned axis;
  };
  const Handle type(H5Tcreate(H5T_COMPOUND, sizeof(User)));
  H5Tinsert(type.get(), "dataset", offsetof(User, dataset), H5T_STD_REF_OBJ);
  H5Tinsert(type.get(), "dimension", offsetof(User, axis), H5T_NATIVE_UINT);
  const Handle attribute(H5Aopen(scale.get(), "REFERENCE_LIST", H5P_DEFAULT));
  const hssize_t count = H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute.get())).get());
  std::vector<User> users(count > 0 && count <= kMostUsers ? count : 0);
  if (!users.empty() && H5Aread(attribute.get(), type.get(), users.data()) < 0) users.clear();
  for (const User& user : users) {
    const Handle space(H5Dget_space(follow(scale, user.dataset).get()));
    if (std::cmp_greater(H5Sget_simple_extent_dims(space.get(), extents.data(), nullptr), user.axis)) {
      length = std::max(length, extents.at(user.axis));
    }
  }
  return static_cast<std::int64_t>(length);
}

}  // namespace

bool is_netcdf(const Handle& dataset) {
  const auto file_has = [&](const char* name) { return H5Aexists_by_name(dataset.get(), "/", name, H5P_DEFAULT) > 0; };
  const auto is_marked = [](const Handle& each) {
    return has_attribute(each, "_Netcdf4Coordinates") || has_attribute(each, "_Netcdf4Dimid") ||
           is_bare_dimension(each);
  };
  // Any variable but a single number has attributes, which lead to its dimensions.
  if (!has_any_attribute(dataset)) {
    return count_axes(dataset) == 0 && file_has("_NCProperties");
  }
  // Files from before netCDF 4.4.1 show it only in their dimensions.
  return file_has("_NCProperties") || is_marked(dataset) ||
         (has_attribute(dataset, "DIMENSION_LIST") &&
          (file_has("_nc3_strict") ||
           std::ranges::any_of(scales_of(dataset), [&](hobj_ref_t each) { return is_marked(follow(dataset, each)); })));
}

bool is_bare_dimension(const Handle& dataset) {
  return text_attribute(dataset, "NAME").starts_with("This is a netCDF dimension but not a netCDF variable");
}

bool holds_letters(const Handle& dataset) {
  const Handle type(H5Dget_type(dataset.get()));
  return H5Tget_class(type.get()) == H5T_STRING && H5Tget_size(type.get()) == 1 && is_netcdf(dataset);
}

std::optional<std::string> attached_scale(const Handle& dataset, std::size_t axis) {
  if (!has_attribute(dataset, "DIMENSION_LIST")) return std::nullopt;
  const std::vector<hobj_ref_t> scales = attached_scales(dataset, count_axes(dataset));
  if (axis >= scales.size() || scales[axis] == 0) return std::nullopt;
  const Handle scale = follow(dataset, scales[axis]);
  std::array<char, 4096> path{};
  if (!scale || count_axes(scale) != 1 || is_bare_dimension(scale)) return std::nullopt;
  return H5Iget_name(scale.get(), path.data(), path.size()) > 0 ? std::optional(path.data()) : std::nullopt;
}

std::vector<Dimension> Dimensions::of(const Handle& dataset, const std::string& path) {
  const std::vector<hobj_ref_t> scales = scales_of(dataset);
  std::vector<Dimension> dimensions;
  if (scales.empty() || !is_netcdf(dataset)) return dimensions;
  for (const hobj_ref_t scale : scales) {
    if (!known_.contains(scale)) known_.emplace(scale, look_up(dataset, path, scale));
    if (known_.at(scale).name.empty()) return {};
    dimensions.push_back(known_.at(scale));
  }
  return dimensions;
}

// A dimension lies in the variable's group or in one above. HDF5 itself would search the whole file for its name.
Dimension Dimensions::look_up(const Handle& dataset, std::string path, Reference reference) {
  const auto note = [](hid_t group, const char* name, const auto* link, void* names) -> herr_t {
    if (hobj_ref_t own = 0; link->type == H5L_TYPE_HARD && H5Rcreate(&own, group, name, H5R_OBJECT, -1) >= 0) {
      static_cast<std::map<Reference, std::string>*>(names)->emplace(own, name);
    }
    return 0;
  };
  if (!path.starts_with('/')) path.insert(path.begin(), '/');
  while (!path.empty() && !names_.contains(reference)) {
    path.erase(path.rfind('/'));
    if (!listed_groups_.insert(path).second) continue;
    H5Literate_by_name(dataset.get(), (path + "/").c_str(), H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, note, &names_,
                       H5P_DEFAULT);
  }
  if (!names_.contains(reference)) return {};
  return {names_.at(reference), unlimited_length_of(follow(dataset, reference))};
}

}  // namespace tutti::io::hdf5
