#pragma once

#include <string>
#include <vector>

#include "runtime/base/shape.h"

namespace tutti::io {

struct IdxInput {
  std::string dataset;
  std::string path;
};

// Streams IDX files, gzipped or plain, into one dataset each of a new HDF5 file. Gives their shapes.
std::vector<Shape> import_idx(const std::vector<IdxInput>& inputs, const std::string& output);

}  // namespace tutti::io
