#pragma once

#include "runtime/base/shape.h"

namespace tutti::ops {

// How a convolution or a pool slides over one to three spatial axes. Each member has one entry an axis.
struct Window {
  Shape kernel;
  Shape stride;
  Shape padding;
  Shape dilation;

  // "kernel [3, 3], stride [2, 2]", without what is at its default.
  [[nodiscard]] std::string describe() const;

  // Rejects an input that is not [N, C, spatial...] with the window's axes.
  void check_axes(const Shape& input) const;

  // Also rejects an input that is smaller than the window.
  [[nodiscard]] Shape output_shape(const Shape& input, std::int64_t channels) const;

  // The smallest shape that output_shape turns into `input`, plus `output_padding`.
  [[nodiscard]] Shape transposed_shape(const Shape& input, std::int64_t channels, const Shape& output_padding) const;
};

// "height, width" for two axes.
const char* spatial_axis_names(std::size_t axes);

// Rejects an input that is not [N, C] and one to three spatial axes, and counts those.
std::size_t spatial_axes(const Shape& input);

}  // namespace tutti::ops
