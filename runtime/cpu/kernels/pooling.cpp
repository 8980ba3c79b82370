#include "runtime/ops/pooling.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/threads.h"
#include "runtime/ops/sweep.h"

namespace tutti::cpu {
namespace {

// Threads take slabs of a sample, cut across its first spatial axis, and vectors run along the channels.
class PoolGeometry {
 public:
  ops::Sweep sweep;
  std::int64_t channels;

  // A gradient adds to its windows' places in x, so two slabs must have none in common.
  PoolGeometry(const ops::Window& window, const Shape& x, const Shape& y, bool is_gradient)
      : sweep(window, x, y),
        channels(x[1]),
        samples_(x[0]),
        x_planes_(x[2]),
        y_planes_(y[2]),
        stride_(window.stride[0]),
        padding_(window.padding[0]),
        slabs_(is_gradient && window.kernel[0] > stride_ ? 1
                                                         : std::min(y_planes_, ceil_div(input_length(), kSlabValues))) {
  }

  // Calls start(its range in x) for each slab, then body(offset in y, taps) for each of its windows. taps(visit) calls
  // visit(tap, offset in x).
  template <class Start, class Body>
  void for_each_window(Start start, Body body) const {
    for_each_row(samples_ * slabs_, rows_per_thread(input_length() / slabs_), [*this, start, body](std::int64_t slab) {
      const std::int64_t sample = slab / slabs_;
      const Range planes = share_of(y_planes_, slab % slabs_, slabs_);
      const std::int64_t x_start = sample * input_length();
      const std::int64_t plane = sweep.output_pixels() / y_planes_;
      start(Range{x_start + x_offset(planes.begin), x_start + x_offset(planes.end)});
      sweep.for_each_output(planes.begin * plane, planes.end * plane,
                            [&](std::int64_t pixel, const ops::Sweep::Position& position) {
                              body((sample * sweep.output_pixels() + pixel) * channels, [&](auto visit) {
                                sweep.for_each_tap(position, [&](std::int64_t tap, std::int64_t source) {
                                  visit(static_cast<std::int32_t>(tap), x_start + source * channels);
                                });
                              });
                            });
    });
  }

 private:
  static constexpr std::int64_t kSlabValues = 1 << 15;  // stay in cache between being zeroed and added to

  [[nodiscard]] std::int64_t input_length() const { return sweep.input_pixels() * channels; }

  // Where in a sample of x the slab begins that starts with this plane of y.
  [[nodiscard]] std::int64_t x_offset(std::int64_t y_plane) const {
    if (y_plane == y_planes_) return input_length();
    return std::max<std::int64_t>(y_plane * stride_ - padding_, 0) * (input_length() / x_planes_);
  }

  std::int64_t samples_, x_planes_, y_planes_, stride_, padding_, slabs_;
};

constexpr auto kNothing = [](Range) {};

template <class T>
void max_pool(const PoolGeometry& geometry, bool relu, const T* x, T* y, std::int32_t* winners) {
  const std::int64_t channels = geometry.channels;
  geometry.for_each_window(kNothing, [=](std::int64_t at, auto taps) {
    bool first = true;
    taps([&](std::int32_t tap, std::int64_t from) {
      const auto compare = [&](std::int64_t c, T best, std::int32_t winner) {
        const T value = x[from + c];
        const bool wins = (value > best) | std::isnan(value);
        y[at + c] = wins ? value : best;
        winners[at + c] = wins ? tap : winner;
      };
      if (first) {
        const T floor = relu ? 0 : -std::numeric_limits<T>::infinity();
        for_lanes(0, channels, [&](std::int64_t c) { compare(c, floor, -1); });
      } else {
        for_lanes(0, channels, [&](std::int64_t c) { compare(c, y[at + c], winners[at + c]); });
      }
      first = false;
    });
  });
}

template <class T>
void average_pool(const PoolGeometry& geometry, const T* x, T* y) {
  const std::int64_t channels = geometry.channels;
  const T scale = 1 / static_cast<T>(geometry.sweep.taps());
  geometry.for_each_window(kNothing, [=](std::int64_t at, auto taps) {
    std::fill_n(y + at, channels, T(0));
    taps([&](std::int32_t /*tap*/, std::int64_t from) {
      for_lanes(0, channels, [&](std::int64_t c) { y[at + c] += x[from + c]; });
    });
    for_lanes(0, channels, [&](std::int64_t c) { y[at + c] *= scale; });
  });
}

// share(index in y, tap) is the part of that output's gradient that goes to the tap.
template <class T, class Share>
void spread_gradient(const PoolGeometry& geometry, T* dx, Share share) {
  const std::int64_t channels = geometry.channels;
  geometry.for_each_window([=](Range slab) { std::fill(dx + slab.begin, dx + slab.end, T(0)); },
                           [=](std::int64_t at, auto taps) {
                             taps([&](std::int32_t tap, std::int64_t to) {
                               for_lanes(0, channels, [&](std::int64_t c) { dx[to + c] += share(at + c, tap); });
                             });
                           });
}

template <class T>
KernelPointer pool(const ops::Pool& op, const KernelRequest& request) {
  const PoolGeometry geometry(op.window, request.input(0).shape, request.output(0).shape, false);
  return make_kernel([geometry, kind = op.kind, relu = op.relu](const Operands& operands) {
    if (kind == ops::PoolKind::average) return average_pool(geometry, operands.in<T>(0), operands.out<T>(0));
    max_pool(geometry, relu, operands.in<T>(0), operands.out<T>(0), operands.out<std::int32_t>(1));
  });
}

template <class T>
KernelPointer pool_gradient(const ops::PoolGradient& op, const KernelRequest& request) {
  const PoolGeometry geometry(op.window, request.output(0).shape, request.input(0).shape, true);
  return make_kernel([geometry, kind = op.kind](const Operands& operands) {
    const T* dy = operands.in<T>(0);
    const auto* winners = operands.in<std::int32_t>(1);
    if (kind == ops::PoolKind::average) {
      const T scale = 1 / static_cast<T>(geometry.sweep.taps());
      spread_gradient(geometry, operands.out<T>(0), [=](std::int64_t i, std::int32_t) { return scale * dy[i]; });
    } else {
      spread_gradient(geometry, operands.out<T>(0), [=](std::int64_t i, std::int32_t tap) {
        const T gradient = dy[i];
        return winners[i] == tap ? gradient : 0;
      });
    }
  });
}

}  // namespace

void add_pooling_kernels(KernelTable& table) {
  table.add<ops::Pool>(pool<float>, pool<double>);
  table.add<ops::PoolGradient>(pool_gradient<float>, pool_gradient<double>);
}

}  // namespace tutti::cpu
