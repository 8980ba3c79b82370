#pragma once

#include <vector>

#include "io/import/images/image.h"

namespace tutti::io {

// For an image of other proportions than the sample's: cut off its edges, distort it, or centre it on black.
enum class ImageFit : std::uint8_t { crop, stretch, pad };

// Gives [channels, height, width], from 0 to about 65,535. The filter is bicubic, and widens as the image shrinks, so
// that fine patterns average out. An image of the right size passes unchanged.
std::vector<float> resize(const Bitmap& image, ImageSize size, ImageFit fit);

}  // namespace tutti::io
