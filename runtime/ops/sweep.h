#pragma once

#include <array>

#include "runtime/math/divisor.h"
#include "runtime/ops/window.h"

namespace tutti::ops {

// A window's path over one sample, always in three axes: the missing ones have length 1. Pixels and taps are row-major
// indices.
class Sweep {
 public:
  using Position = std::array<std::int64_t, 3>;
  static constexpr std::int64_t kInPadding = -1;

  // The shapes are [N, C, spatial...].
  Sweep(const Window& window, const Shape& input, const Shape& output) {
    using math::Divisor;
    const std::size_t rank = window.kernel.size();
    for (std::size_t i = 0; i < rank; ++i) {
      axes_.at(axes_.size() - rank + i) = {Divisor(input[i + 2]),       Divisor(output[i + 2]),
                                           Divisor(window.kernel[i]),   Divisor(window.stride[i]),
                                           Divisor(window.dilation[i]), window.padding[i]};
    }
  }

  [[nodiscard]] TUTTI_PORTABLE std::int64_t input_pixels() const {
    return axes_[0].input.value() * axes_[1].input.value() * axes_[2].input.value();
  }
  [[nodiscard]] TUTTI_PORTABLE std::int64_t output_pixels() const {
    return axes_[0].output.value() * axes_[1].output.value() * axes_[2].output.value();
  }
  [[nodiscard]] TUTTI_PORTABLE std::int64_t taps() const {
    return axes_[0].kernel.value() * axes_[1].kernel.value() * axes_[2].kernel.value();
  }

  [[nodiscard]] TUTTI_PORTABLE Position output_position(std::int64_t pixel) const {
    return unravel(pixel, axes_[1].output, axes_[2].output);
  }
  [[nodiscard]] TUTTI_PORTABLE Position input_position(std::int64_t pixel) const {
    return unravel(pixel, axes_[1].input, axes_[2].input);
  }
  [[nodiscard]] TUTTI_PORTABLE Position tap_position(std::int64_t tap) const {
    return unravel(tap, axes_[1].kernel, axes_[2].kernel);
  }

  // The input pixel that an output sees through a tap, or kInPadding.
  [[nodiscard]] TUTTI_PORTABLE std::int64_t source(const Position& output, const Position& tap) const {
    std::int64_t pixel = 0;
    for (std::size_t i = 0; i < 3; ++i) {
      const std::int64_t at = axes_[i].source(output[i], tap[i]);
      if (at < 0 || at >= axes_[i].input.value()) return kInPadding;
      pixel = pixel * axes_[i].input.value() + at;
    }
    return pixel;
  }

  // body(output pixel, its position) for the pixels from `begin` to before `end`, in order.
  template <class Body>
  void for_each_output(std::int64_t begin, std::int64_t end, Body body) const {
    Position at = output_position(begin);
    for (std::int64_t pixel = begin; pixel < end; ++pixel) {
      body(pixel, at);
      if (++at[2] < axes_[2].output.value()) continue;
      at = at[1] + 1 < axes_[1].output.value() ? Position{at[0], at[1] + 1, 0} : Position{at[0] + 1, 0, 0};
    }
  }

  // body(tap, input pixel) for an output's taps that fall inside the input, in order.
  template <class Body>
  TUTTI_PORTABLE void for_each_tap(const Position& output, Body body) const {
    axes_[0].for_each_tap(output[0], [&](std::int64_t tap_z, std::int64_t z) {
      axes_[1].for_each_tap(output[1], [&](std::int64_t tap_y, std::int64_t y) {
        axes_[2].for_each_tap(output[2], [&](std::int64_t tap_x, std::int64_t x) {
          body(tap_index(tap_z, tap_y, tap_x), (z * axes_[1].input.value() + y) * axes_[2].input.value() + x);
        });
      });
    });
  }

  // body(tap, output pixel) for the outputs that see an input, in order.
  template <class Body>
  TUTTI_PORTABLE void for_each_reader(const Position& input, Body body) const {
    axes_[0].for_each_reader(input[0], [&](std::int64_t tap_z, std::int64_t z) {
      axes_[1].for_each_reader(input[1], [&](std::int64_t tap_y, std::int64_t y) {
        axes_[2].for_each_reader(input[2], [&](std::int64_t tap_x, std::int64_t x) {
          body(tap_index(tap_z, tap_y, tap_x), (z * axes_[1].output.value() + y) * axes_[2].output.value() + x);
        });
      });
    });
  }

 private:
  struct Axis {
    math::Divisor input, output, kernel, stride, dilation;
    std::int64_t padding;

    [[nodiscard]] TUTTI_PORTABLE std::int64_t source(std::int64_t at, std::int64_t tap) const {
      return at * stride.value() - padding + tap * dilation.value();
    }

    template <class Body>
    TUTTI_PORTABLE void for_each_tap(std::int64_t at, Body body) const {
      std::int64_t from = source(at, 0);
      for (std::int64_t tap = 0; tap < kernel.value() && from < input.value(); ++tap, from += dilation.value()) {
        if (from >= 0) body(tap, from);
      }
    }

    template <class Body>
    TUTTI_PORTABLE void for_each_reader(std::int64_t at, Body body) const {
      const std::int64_t earliest = at - source(0, kernel.value() - 1);
      std::int64_t reader = earliest <= 0 ? 0 : stride.divide(earliest - 1).quotient + 1;
      std::int64_t distance = at - source(reader, 0);
      for (; distance >= 0 && reader < output.value(); ++reader, distance -= stride.value()) {
        const math::Division tap = dilation.value() == 1 ? math::Division{distance, 0} : dilation.divide(distance);
        if (tap.remainder == 0) body(tap.quotient, reader);
      }
    }
  };

  TUTTI_PORTABLE static Position unravel(std::int64_t index, const math::Divisor& height, const math::Divisor& width) {
    const math::Division line = width.divide(index);
    const math::Division plane = height.divide(line.quotient);
    return {plane.quotient, plane.remainder, line.remainder};
  }

  [[nodiscard]] TUTTI_PORTABLE std::int64_t tap_index(std::int64_t z, std::int64_t y, std::int64_t x) const {
    return (z * axes_[1].kernel.value() + y) * axes_[2].kernel.value() + x;
  }

  std::array<Axis, 3> axes_{};
};

}  // namespace tutti::ops
