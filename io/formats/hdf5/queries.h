#pragma once

#include <hdf5.h>

#include <algorithm>
#include <array>
#include <string>

#include "io/formats/hdf5/library.h"
#include "runtime/base/shape.h"

// What HDF5 answers through a buffer, as values. They are empty if it fails. All of this needs a Lock.
namespace tutti::io::hdf5 {

inline Shape shape_of_space(const Handle& space) {
  std::array<hsize_t, H5S_MAX_RANK> extents{};
  const int rank = H5Sget_simple_extent_dims(space.get(), extents.data(), nullptr);
  return {extents.begin(), extents.begin() + std::max(rank, 0)};
}

inline Shape shape_of_dataset(const Handle& dataset) { return shape_of_space(Handle(H5Dget_space(dataset.get()))); }

// For the calls that give a length first and the text after.
template <class Query>
std::string query_text(Query query) {
  std::string text(static_cast<std::size_t>(std::max<ssize_t>(query(nullptr, 0), 0)), ' ');
  query(text.data(), text.size() + 1);
  return text;
}

// Behind an external link, that is not the file that was opened.
inline std::string file_that_holds(const Handle& object) {
  return query_text([&](char* text, std::size_t bytes) { return H5Fget_name(object.get(), text, bytes); });
}

}  // namespace tutti::io::hdf5
