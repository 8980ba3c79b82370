#pragma once

#include "runtime/base/shape.h"

namespace tutti::ops {

// How a convolution or a pool slides over one to three spatial axes. Each member has one entry an axis.
struct Window {
  Shape kernel;
  Shape stride;
  Shape padding;
  Shape dilation;

  // For an input [N, C, spatial...]. Rejects one of the wrong rank, or smaller than the window.
  [[nodiscard]] Shape output_shape(const Shape& input, std::int64_t channels) const;
};

}  // namespace tutti::ops
