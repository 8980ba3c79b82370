#pragma once

#include <cudnn.h>

#include <array>
#include <cstdint>

#include "runtime/base/dtype.h"

namespace tutti::stand_in {

enum class Result : std::uint8_t { y, x, weight };

// What the real cuDNN's descriptors say, as three spatial axes.
class Convolution {
 public:
  Convolution(cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t weight, cudnnConvolutionDescriptor_t window,
              cudnnTensorDescriptor_t y);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] cudnnMathType_t math() const { return math_; }

  // There is no algorithm here for grouped volumes, so that Tutti's direct convolution runs too.
  [[nodiscard]] bool is_supported() const { return axes_ == 4 || groups_ == 1; }

  // From the other two tensors. `inputs` holds x, weight and y, with null for the result.
  void compute(Result result, const std::array<const void*, 3>& inputs, double alpha, double beta, void* output) const;

 private:
  using Axes = std::array<int, 5>;

  // The offsets of the first channels, for each pair of an output position and a tap that lies within x.
  template <class Body>
  void for_each_tap(Body body) const;

  DType dtype_;
  cudnnMathType_t math_{};
  int axes_ = 0;
  int groups_ = 0;
  Axes x_{1, 1, 1, 1, 1};
  Axes weight_{1, 1, 1, 1, 1};
  Axes y_{1, 1, 1, 1, 1};
  std::array<int, 3> padding_{0, 0, 0};
  std::array<int, 3> stride_{1, 1, 1};
  std::array<int, 3> dilation_{1, 1, 1};
};

}  // namespace tutti::stand_in
