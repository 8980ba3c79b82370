#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "io/formats/hdf5/library.h"

// How netCDF-4 lays its variables and dimensions out in HDF5. All of this needs a Lock.
namespace tutti::io::hdf5 {

bool is_netcdf(const Handle& dataset);

// A dimension without a variable has a dataset all the same, which holds nothing.
bool is_bare_dimension(const Handle& dataset);

// Whether it is of netCDF's type `char`, whose last axis spells a text.
bool holds_letters(const Handle& dataset);

// The path of the first dimension scale that is attached to an axis, if there is one.
std::optional<std::string> attached_scale(const Handle& dataset, std::size_t axis);

struct Dimension {
  std::string name;
  std::int64_t unlimited_length = 0;  // that of its longest variable; 0 for a fixed dimension
};

// Looks each of one file's dimensions up once, however many variables share it.
class Dimensions {
 public:
  // One for each axis of the variable at `path`, or none if they are not known.
  std::vector<Dimension> of(const Handle& dataset, const std::string& path);

 private:
  using Reference = std::uint64_t;

  Dimension look_up(const Handle& dataset, std::string path, Reference reference);

  std::map<Reference, std::string> names_;
  std::set<std::string> listed_groups_;
  std::map<Reference, Dimension> known_;
};

}  // namespace tutti::io::hdf5
