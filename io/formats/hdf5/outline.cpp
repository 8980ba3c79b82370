#include "io/formats/hdf5/outline.h"

#include <fmt/core.h>
#include <hdf5.h>

#include <array>
#include <memory>

#include "io/formats/hdf5/filters.h"
#include "io/formats/hdf5/netcdf.h"
#include "io/formats/hdf5/queries.h"
#include "io/formats/hdf5/value_type.h"

namespace tutti::io::hdf5 {
namespace {

// Empty for what is neither numbers nor text.
std::string name_of_values(const Handle& type) {
  const std::size_t bits = 8 * H5Tget_size(type.get());
  const char* order = bits > 8 && H5Tget_order(type.get()) == H5T_ORDER_BE ? " (big-endian)" : "";
  switch (H5Tget_class(type.get())) {
    case H5T_INTEGER:
    case H5T_BITFIELD:
      return fmt::format("{}int{}{}", H5Tget_sign(type.get()) == H5T_SGN_2 ? "" : "u", bits, order);
    case H5T_FLOAT:
      return fmt::format("{}float{}{}", bits == 16 && exponent_bits(type) == 8 ? "b" : "", bits, order);
    case H5T_STRING:
      return "text";
    case H5T_ENUM:
      if (H5Tget_nmembers(type.get()) == 2 && H5Tget_member_index(type.get(), "TRUE") >= 0) return "bool";
      return fmt::format("enum of {}", H5Tget_nmembers(type.get()));
    default:
      return {};
  }
}

// `member` is what has been found on the way to this type.
void list_members(const Handle& type, Outline::Member member, Outline& outline) {
  constexpr std::size_t kMostMembers = 200;
  const H5T_class_t family = H5Tget_class(type.get());
  if (family == H5T_COMPOUND) {
    const std::string prefix = member.name.empty() ? "" : member.name + ".";
    for (int index = 0; index < H5Tget_nmembers(type.get()) && outline.members.size() < kMostMembers; ++index) {
      const std::unique_ptr<char, decltype(&H5free_memory)> name(H5Tget_member_name(type.get(), index), H5free_memory);
      member.name = prefix + (name ? name.get() : "");
      list_members(Handle(H5Tget_member_type(type.get(), index)), member, outline);
    }
  } else if (const Shape axes = axes_within(type); !axes.empty() || family == H5T_VLEN) {
    member.inner_shape.insert(member.inner_shape.end(), axes.begin(), axes.end());
    if (family == H5T_VLEN) member.type += "ragged ";
    list_members(Handle(H5Tget_super(type.get())), member, outline);
  } else {
    const std::string name = name_of_values(type);
    member.is_readable = !name.empty();
    member.type += member.is_readable ? name : family == H5T_REFERENCE ? "reference" : "opaque";
    outline.members.push_back(member);
  }
}

void outline_storage(const Handle& creation, Outline& outline) {
  const H5D_layout_t layout = H5Pget_layout(creation.get());
  outline.layout = layout == H5D_VIRTUAL ? "virtual" : layout == H5D_COMPACT ? "compact" : "contiguous";
  if (H5Pget_external_count(creation.get()) > 0) outline.layout = "external";
  if (std::array<hsize_t, H5S_MAX_RANK> extents{}; layout == H5D_CHUNKED) {
    H5Pget_chunk(creation.get(), extents.size(), extents.data());
    outline.layout = "chunks " + to_string(Shape(extents.begin(), extents.begin() + std::ssize(outline.shape)));
  }
  for (int index = 0; index < H5Pget_nfilters(creation.get()); ++index) {
    const H5Z_filter_t id = H5Pget_filter2(creation.get(), index, nullptr, nullptr, nullptr, 0, nullptr, nullptr);
    outline.filters.push_back(name_of_filter(id) + (H5Zfilter_avail(id) > 0 ? "" : " (MISSING)"));
  }
}

}  // namespace

Outline outline_of(const Handle& dataset) {
  Outline outline;
  const Handle space(H5Dget_space(dataset.get()));
  outline.shape = shape_of_space(space);
  if (is_bare_dimension(dataset)) {
    outline.members.push_back({{}, "dimension", {}, false});
    return outline;
  }
  list_members(Handle(H5Dget_type(dataset.get())), {}, outline);
  outline_storage(Handle(H5Dget_create_plist(dataset.get())), outline);
  if (H5Sget_simple_extent_type(space.get()) == H5S_NULL) {
    outline.shape = {0};
    for (Outline::Member& member : outline.members) member.is_readable = false;
  }
  return outline;
}

}  // namespace tutti::io::hdf5
