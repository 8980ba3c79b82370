#pragma once

#include <array>

#include "runtime/ops/window.h"

namespace tutti::cpu {

// A window's path over one sample, always in three axes: the missing ones have length 1.
class Sweep {
 public:
  // The shapes are [N, C, spatial...].
  Sweep(const ops::Window& window, const Shape& input, const Shape& output) {
    const std::size_t rank = window.kernel.size();
    for (std::size_t i = 0; i < rank; ++i) {
      axes_.at(axes_.size() - rank + i) = {input[i + 2],     output[i + 2],     window.kernel[i],
                                           window.stride[i], window.padding[i], window.dilation[i]};
    }
  }

  [[nodiscard]] std::int64_t input_pixels() const { return axes_[0].input * axes_[1].input * axes_[2].input; }
  [[nodiscard]] std::int64_t output_pixels() const { return axes_[0].output * axes_[1].output * axes_[2].output; }
  [[nodiscard]] std::int64_t taps() const { return axes_[0].kernel * axes_[1].kernel * axes_[2].kernel; }

  using Position = std::array<std::int64_t, 3>;

  [[nodiscard]] Position position(std::int64_t output_pixel) const {
    const std::int64_t line = output_pixel / axes_[2].output;
    return {line / axes_[1].output, line % axes_[1].output, output_pixel % axes_[2].output};
  }

  // body(output pixel, its position), in order.
  template <class Body>
  void for_each_output(Body body) const {
    std::int64_t pixel = 0;
    for (std::int64_t z = 0; z < axes_[0].output; ++z) {
      for (std::int64_t y = 0; y < axes_[1].output; ++y) {
        for (std::int64_t x = 0; x < axes_[2].output; ++x) body(pixel++, Position{z, y, x});
      }
    }
  }

  // body(tap, input pixel) for the taps that fall inside the input, in order.
  template <class Body>
  void for_each_tap(const Position& at, Body body) const {
    axes_[0].for_each_tap(at[0], [&](std::int64_t tap_z, std::int64_t z) {
      axes_[1].for_each_tap(at[1], [&](std::int64_t tap_y, std::int64_t y) {
        axes_[2].for_each_tap(at[2], [&](std::int64_t tap_x, std::int64_t x) {
          body((tap_z * axes_[1].kernel + tap_y) * axes_[2].kernel + tap_x,
               (z * axes_[1].input + y) * axes_[2].input + x);
        });
      });
    });
  }

 private:
  struct Axis {
    std::int64_t input = 1, output = 1, kernel = 1, stride = 1, padding = 0, dilation = 1;

    template <class Body>
    void for_each_tap(std::int64_t at, Body body) const {
      std::int64_t source = at * stride - padding;
      for (std::int64_t tap = 0; tap < kernel && source < input; ++tap, source += dilation) {
        if (source >= 0) body(tap, source);
      }
    }
  };

  std::array<Axis, 3> axes_;
};

}  // namespace tutti::cpu
