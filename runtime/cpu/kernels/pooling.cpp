#include "runtime/ops/pooling.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/threads.h"
#include "runtime/ops/sweep.h"

namespace tutti::cpu {
namespace {

// Threads take whole samples, and vectors run along the channels.
struct PoolGeometry {
  ops::Sweep sweep;
  std::int64_t samples;
  std::int64_t channels;

  PoolGeometry(const ops::Window& window, const Shape& x, const Shape& y)
      : sweep(window, x, y), samples(x[0]), channels(x[1]) {}

  [[nodiscard]] std::int64_t input_length() const { return sweep.input_pixels() * channels; }

  // Calls start(offset in x) for each sample, then body(offset in y, taps) for each of its windows. taps(visit) calls
  // visit(tap, offset in x).
  template <class Start, class Body>
  void for_each_window(Start start, Body body) const {
    for_each_row(samples, rows_per_thread(input_length()), [*this, start, body](std::int64_t sample) {
      const std::int64_t x_start = sample * input_length();
      start(x_start);
      sweep.for_each_output([&](std::int64_t pixel, const ops::Sweep::Position& position) {
        body((sample * sweep.output_pixels() + pixel) * channels, [&](auto visit) {
          sweep.for_each_tap(position, [&](std::int64_t tap, std::int64_t source) {
            visit(static_cast<std::int32_t>(tap), x_start + source * channels);
          });
        });
      });
    });
  }
};

constexpr auto kNothing = [](std::int64_t) {};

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
  const std::int64_t length = geometry.input_length();
  geometry.for_each_window([=](std::int64_t start) { std::fill_n(dx + start, length, T(0)); },
                           [=](std::int64_t at, auto taps) {
                             taps([&](std::int32_t tap, std::int64_t to) {
                               for_lanes(0, channels, [&](std::int64_t c) { dx[to + c] += share(at + c, tap); });
                             });
                           });
}

template <class T>
KernelPointer pool(const ops::Pool& op, const KernelRequest& request) {
  const PoolGeometry geometry(op.window, request.input(0).shape, request.output(0).shape);
  return make_kernel([geometry, kind = op.kind, relu = op.relu](const Operands& operands) {
    if (kind == ops::PoolKind::average) return average_pool(geometry, operands.in<T>(0), operands.out<T>(0));
    max_pool(geometry, relu, operands.in<T>(0), operands.out<T>(0), operands.out<std::int32_t>(1));
  });
}

template <class T>
KernelPointer pool_gradient(const ops::PoolGradient& op, const KernelRequest& request) {
  const PoolGeometry geometry(op.window, request.output(0).shape, request.input(0).shape);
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
