#include "io/formats/reader/open.h"

#include <filesystem>

#include "io/formats/hdf5/hdf5_file.h"
#include "io/formats/netcdf3/classic_file.h"
#include "io/formats/zarr/store.h"

namespace tutti::io {

std::unique_ptr<ArrayFile> open_array_file(const std::string& path) {
  if (std::error_code absent; std::filesystem::is_directory(path, absent)) return zarr::open_arrays(path);
  return netcdf3::has_signature(path) ? netcdf3::open_arrays(path) : hdf5::open_arrays(path);
}

}  // namespace tutti::io
