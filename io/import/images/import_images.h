#pragma once

#include <optional>
#include <string>

#include "io/import/images/image.h"

namespace tutti::io {

class Import;

struct ImageImport {
  std::string folder;
  std::optional<ImageSize> size;  // without one, all images must have the same
  std::string fit = "crop";       // or stretch, or pad
  int channels = 3;               // or 1
  std::optional<int> bits;        // 8 or 16; by default, what the images need
  bool skip_damaged = false;
};

// Writes `images` as [samples, channels, height, width], `labels`, and the paths as `files`.
void convert(Import& import, const ImageImport& given);

}  // namespace tutti::io
