#pragma once

#include <string>
#include <vector>

namespace tutti::io {

class Import;

struct IdxImport {
  std::string images;
  std::string labels;  // may be empty
};

// Writes `images` and `labels`.
void convert(Import& import, const IdxImport& request);

struct NumpyImport {
  std::vector<std::string> paths;
  std::vector<std::string> arrays;  // to take; if empty, all
};

// Writes a dataset for each array, named as its .npy file or as in its .npz archive.
void convert(Import& import, const NumpyImport& request);

}  // namespace tutti::io
