#pragma once

#include <array>

#include "runtime/base/range.h"
#include "runtime/math/divisor.h"
#include "runtime/ops/upsample.h"

namespace tutti::ops {

// The pixels of an Upsample's input that make up each pixel of its result, in either direction. Like a Sweep, it always
// has three axes, and pixels are row-major indices. Weights are of type T.
template <class T>
class Blend {
 public:
  // The shapes are [N, C, spatial...].
  Blend(const Upsample& op, const Shape& input, const Shape& result) {
    const std::size_t rank = input.size() - 2;
    for (std::size_t i = 0; i < rank; ++i) {
      const std::int64_t from = input[i + 2];
      const std::int64_t to = result[i + 2];
      const std::int64_t scale = op.is_gradient ? from / to : to / from;
      axes_.at(axes_.size() - rank + i) = {from,
                                           math::Divisor(to),
                                           math::Divisor(2 * scale),
                                           T(0.5) / T(scale),
                                           op.mode == Interpolation::linear,
                                           op.is_gradient};
    }
  }

  // body(input pixel, its weight), in order. There is always a term.
  template <class Body>
  TUTTI_PORTABLE void for_each_term(std::int64_t pixel, Body body) const {
    const math::Division line = axes_[2].result.divide(pixel);
    const math::Division plane = axes_[1].result.divide(line.quotient);
    axes_[0].for_each_term(plane.quotient, [&](std::int64_t z, T z_weight) {
      axes_[1].for_each_term(plane.remainder, [&](std::int64_t y, T y_weight) {
        axes_[2].for_each_term(line.remainder, [&](std::int64_t x, T x_weight) {
          body((z * axes_[1].input + y) * axes_[2].input + x, z_weight * y_weight * x_weight);
        });
      });
    });
  }

 private:
  // Places are counted in halves of a fine pixel, which makes them whole numbers.
  struct Axis {
    std::int64_t input = 1;
    math::Divisor result;
    math::Divisor pitch{2};  // of the coarse pixels
    T per_pitch = T(0.5);
    bool linear = false;
    bool is_gradient = false;

    // Of a fine pixel's centre, from the first coarse centre on and no further than the last.
    [[nodiscard]] TUTTI_PORTABLE std::int64_t place(std::int64_t fine) const {
      const std::int64_t last = ((is_gradient ? result.value() : input) - 1) * pitch.value();
      const std::int64_t at = 2 * fine + 1 - pitch.value() / 2;
      return at < 0 ? 0 : (at > last ? last : at);
    }

    [[nodiscard]] TUTTI_PORTABLE Range terms(std::int64_t at) const {
      if (!is_gradient) {
        const math::Division coarse = pitch.divide(linear ? place(at) : 2 * at);
        return {coarse.quotient, coarse.quotient + (linear && coarse.remainder > 0 ? 2 : 1)};
      }
      const std::int64_t scale = pitch.value() / 2;
      const std::int64_t reach = linear ? scale / 2 : 0;
      const std::int64_t end = (at + 1) * scale + reach;
      return {at == 0 ? 0 : at * scale - reach, end > input ? input : end};
    }

    [[nodiscard]] TUTTI_PORTABLE T weight(std::int64_t fine, std::int64_t coarse) const {
      return 1 - std::abs(T(place(fine) - coarse * pitch.value())) * per_pitch;
    }

    template <class Body>
    TUTTI_PORTABLE void for_each_term(std::int64_t at, Body body) const {
      const Range range = terms(at);
      for (std::int64_t from = range.begin; from < range.end; ++from) {
        body(from, linear ? weight(is_gradient ? from : at, is_gradient ? at : from) : T(1));
      }
    }
  };

  std::array<Axis, 3> axes_{};
};

}  // namespace tutti::ops
