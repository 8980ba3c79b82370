#pragma once

#include <string>
#include <vector>

#include "io/formats/zarr/data_type.h"

namespace tutti::io::zarr {

// What an array's metadata says, in either version.
struct Metadata {
  Shape shape;
  Shape chunk;
  DataType type;
  std::vector<Filter> filters;
  std::vector<std::string> codecs;  // the names of all that change the bytes
  std::string lacking;              // the first of them that Tutti cannot undo
  ZarrLayout layout;
  std::vector<std::string> dimensions;
  Attributes attributes;  // as netCDF would have them
};

// From .zarray and .zattrs, or from zarr.json.
Metadata metadata_of_version_2(const Json& array, const Json& attributes);
Metadata metadata_of_version_3(const Json& array);

Attributes attributes_from(const Json& object);

}  // namespace tutti::io::zarr
