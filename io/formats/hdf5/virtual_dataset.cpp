#include "io/formats/hdf5/virtual_dataset.h"

#include <hdf5.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <sstream>

#include "io/formats/hdf5/queries.h"
#include "runtime/base/error.h"
#include "runtime/base/shape.h"

namespace tutti::io::hdf5 {
namespace {

namespace fs = std::filesystem;

using Extents = std::array<hsize_t, H5S_MAX_RANK>;

// In the order in which HDF5 looks for a source file.
std::vector<fs::path> places_of_source(const fs::path& source, const fs::path& virtual_file) {
  if (source == ".") return {virtual_file};
  std::vector<fs::path> places;
  if (source.is_absolute()) places.push_back(source);
  const fs::path tail = source.is_absolute() ? source.filename() : source;
  const char* variable = std::getenv("HDF5_VDS_PREFIX");
  std::istringstream prefixes(variable == nullptr ? "" : variable);
  for (std::string prefix; std::getline(prefixes, prefix, ':');) {
    constexpr std::string_view kOrigin = "${ORIGIN}";
    if (prefix.starts_with(kOrigin)) prefix.replace(0, kOrigin.size(), fs::absolute(virtual_file).parent_path());
    places.push_back(prefix / tail);
  }
  places.insert(places.end(),
                {virtual_file.parent_path() / tail, tail, fs::canonical(virtual_file).parent_path() / tail});
  return places;
}

// The box around a selection.
struct Bounds {
  Shape first;
  Shape size;
  std::int64_t selected;
};

// Nothing for an empty or unlimited selection. One of everything does not know its `extents` itself.
std::optional<Bounds> bounds_of(const Handle& selection, const Shape& extents) {
  if (H5Sget_select_type(selection.get()) == H5S_SEL_ALL) {
    return Bounds{Shape(extents.size()), extents, element_count(extents)};
  }
  Extents first{};
  Extents last{};
  Bounds bounds{{}, {}, H5Sget_select_npoints(selection.get())};
  if (bounds.selected <= 0 || H5Sget_select_bounds(selection.get(), first.data(), last.data()) < 0) return std::nullopt;
  for (int axis = 0; axis < H5Sget_simple_extent_ndims(selection.get()); ++axis) {
    bounds.first.push_back(static_cast<std::int64_t>(first[axis]));
    bounds.size.push_back(static_cast<std::int64_t>(last[axis] - first[axis] + 1));
  }
  return bounds;
}

bool lies_within(const Bounds& bounds, const Shape& extents) {
  if (bounds.size.size() != extents.size()) return false;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (bounds.first[axis] + bounds.size[axis] > extents[axis]) return false;
  }
  return true;
}

// The rows that are selected, if they are whole and in one run.
std::optional<Range> whole_rows(const std::optional<Bounds>& bounds, Shape extents, std::size_t axis) {
  if (!bounds || bounds->size.size() != extents.size() || axis >= extents.size()) return std::nullopt;
  extents[axis] = bounds->size[axis];
  if (bounds->size != extents || bounds->selected != element_count(extents)) return std::nullopt;
  return Range{bounds->first[axis], bounds->first[axis] + bounds->size[axis]};
}

Shape without(Shape shape, std::size_t axis) {
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
  return shape;
}

}  // namespace

std::size_t count_mappings(const Handle& creation) {
  std::size_t count = 0;
  H5Pget_virtual_count(creation.get(), &count);
  return count;
}

VirtualSource open_source(const Handle& dataset, const Handle& creation, std::size_t mapping,
                          const std::string& label) {
  const std::string file_name =
      query_text([&](char* text, std::size_t n) { return H5Pget_virtual_filename(creation.get(), mapping, text, n); });
  VirtualSource source;
  source.name =
      query_text([&](char* text, std::size_t n) { return H5Pget_virtual_dsetname(creation.get(), mapping, text, n); });
  if ((file_name + source.name).find("%b") != std::string::npos) return source;

  const std::vector<fs::path> places = places_of_source(file_name, file_that_holds(dataset));
  const auto place = std::ranges::find_if(places, [](const fs::path& path) { return fs::exists(path); });
  if (place != places.end()) {
    source.path = *place;
    source.dataset = Handle(H5Dopen2(open_file(source.path).get(), source.name.c_str(), H5P_DEFAULT));
  }
  if (!source.dataset) {
    reject(
        "{} is virtual, and its source '{}', dataset '{}', is missing. Put it back, or set HDF5_VDS_PREFIX to its "
        "folder",
        label, file_name, source.name);
  }

  const Shape extents = shape_of_dataset(source.dataset);
  const Handle target(H5Pget_virtual_vspace(creation.get(), mapping));
  const auto from = bounds_of(Handle(H5Pget_virtual_srcspace(creation.get(), mapping)), extents);
  const auto to = bounds_of(target, shape_of_space(target));
  if (from && to && (from->selected != to->selected || !lies_within(*from, extents))) {
    reject("{} is virtual, and its source '{}', dataset '{}', now has another shape, {}. Make the virtual dataset anew",
           label, file_name, source.name, to_string(extents));
  }
  return source;
}

std::optional<std::vector<VirtualPiece>> pieces_along(const Handle& dataset, std::size_t axis,
                                                      const std::string& label) {
  const Handle creation(H5Dget_create_plist(dataset.get()));
  const Handle type(H5Dget_type(dataset.get()));
  const Shape shape = shape_of_dataset(dataset);
  const std::size_t mappings = count_mappings(creation);
  std::multimap<std::int64_t, VirtualPiece> by_first_row;
  for (std::size_t mapping = 0; mapping < mappings; ++mapping) {
    const VirtualSource source = open_source(dataset, creation, mapping, label);
    if (!source.dataset || H5Tequal(type.get(), Handle(H5Dget_type(source.dataset.get())).get()) <= 0) return {};
    const Shape extents = shape_of_dataset(source.dataset);
    const auto from = bounds_of(Handle(H5Pget_virtual_srcspace(creation.get(), mapping)), extents);
    const auto to = whole_rows(bounds_of(Handle(H5Pget_virtual_vspace(creation.get(), mapping)), shape), shape, axis);
    if (!from || !to) return {};
    const bool is_one_row = to->size() == 1 && extents == without(shape, axis);
    const auto rows = is_one_row ? std::nullopt : whole_rows(from, extents, axis);
    if (!is_one_row && (!rows || without(extents, axis) != without(shape, axis))) return {};
    by_first_row.emplace(to->begin, VirtualPiece{source.path, source.name, rows});
  }

  std::vector<VirtualPiece> pieces;
  std::int64_t next_row = 0;
  for (const auto& [first_row, piece] : by_first_row) {
    if (first_row != next_row) return {};
    next_row += piece.rows.value_or(Range{0, 1}).size();
    pieces.push_back(piece);
  }
  if (next_row != shape[axis]) return {};
  return pieces;
}

}  // namespace tutti::io::hdf5
