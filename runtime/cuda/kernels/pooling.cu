#include <limits>

#include "runtime/cuda/kernels/images.cuh"
#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/kernels/reduce.cuh"
#include "runtime/ops/pooling.h"
#include "runtime/ops/sweep.h"

namespace tutti::cuda {
namespace {

// A team of threads shares the taps of a window. It is one thread, or a warp where windows are large and few, as in
// global pooling.
struct PoolGeometry {
  ops::Sweep sweep;
  Images x, y;

  PoolGeometry(const ops::Window& window, const Shape& x, const Shape& y) : sweep(window, x, y), x(x), y(y) {}

  // body(tap, index in x) for this thread's part of the window of a place in y.
  template <int kTeam, class Body>
  __device__ void for_each_tap(const ImagePlace& at, Body body) const {
    const auto visit = [&](std::int64_t tap, std::int64_t pixel) {
      body(static_cast<std::int32_t>(tap), x.index(at.sample, pixel, at.channel));
    };
    const ops::Sweep::Position output = sweep.output_position(at.pixel);
    if constexpr (kTeam == 1) {
      sweep.for_each_tap(output, visit);
    } else {
      for (std::int64_t tap = threadIdx.x % kTeam; tap < sweep.taps(); tap += kTeam) {
        const std::int64_t pixel = sweep.source(output, sweep.tap_position(tap));
        if (pixel != ops::Sweep::kInPadding) visit(tap, pixel);
      }
    }
  }

  // body(tap, index in y) for the windows that cover a place in x.
  template <class Body>
  __device__ void for_each_reader(const ImagePlace& at, Body body) const {
    sweep.for_each_reader(sweep.input_position(at.pixel), [&](std::int64_t tap, std::int64_t pixel) {
      body(static_cast<std::int32_t>(tap), y.index(at.sample, pixel, at.channel));
    });
  }
};

// Agrees with one thread's pass over the taps: the first maximum wins, or else the last NaN.
template <int kTeam, class T>
__device__ void choose_in_team(T& best, std::int32_t& winner) {
  for (int distance = kTeam / 2; distance > 0; distance /= 2) {
    const T value = from_partner(best, distance);
    const std::int32_t tap = from_partner(winner, distance);
    const bool wins =
        std::isnan(value) ? !std::isnan(best) || tap > winner : value > best || (value == best && tap < winner);
    best = wins ? value : best;
    winner = wins ? tap : winner;
  }
}

template <class T, int N, int kTeam>
__global__ void max_pool(PoolGeometry geometry, Wide<T> floor, const T* x, T* y, std::int32_t* winners) {
  geometry.y.for_each_place<N, kTeam>([&](const ImagePlace& at) {
    Pack<Wide<T>, N> best;
    Pack<std::int32_t, N> winner;
    unrolled<N>([&](int i) {
      best[i] = floor;
      winner[i] = -1;
    });
    geometry.for_each_tap<kTeam>(at, [&](std::int32_t tap, std::int64_t from) {
      const auto values = load<N>(x + from);
      unrolled<N>([&](int i) {
        const bool wins = values[i] > best[i] || std::isnan(values[i]);
        best[i] = wins ? values[i] : best[i];
        winner[i] = wins ? tap : winner[i];
      });
    });
    unrolled<N>([&](int i) { choose_in_team<kTeam>(best[i], winner[i]); });
    if (threadIdx.x % kTeam != 0) return;
    store<N>(y + at.index, best);
    store<N>(winners + at.index, winner);
  });
}

template <class T, int N, int kTeam>
__global__ void average_pool(PoolGeometry geometry, Wide<T> scale, const T* x, T* y) {
  geometry.y.for_each_place<N, kTeam>([&](const ImagePlace& at) {
    Pack<Wide<T>, N> sums{};
    geometry.for_each_tap<kTeam>(at, [&](std::int32_t /*tap*/, std::int64_t from) {
      const auto values = load<N>(x + from);
      unrolled<N>([&](int i) { sums[i] += values[i]; });
    });
    unrolled<N>([&](int i) { sums[i] = sum_over_lanes(sums[i], kTeam); });
    if (threadIdx.x % kTeam == 0) store_each<N>(y + at.index, [&](int i) { return sums[i] * scale; });
  });
}

// Each value of dx gathers from the windows over it, so none is written twice. Without winners, every tap has a share.
template <class T, int N>
__global__ void gather_gradient(PoolGeometry geometry, Wide<T> share, const T* dy, const std::int32_t* winners, T* dx) {
  geometry.x.for_each_place<N>([&](const ImagePlace& at) {
    Pack<Wide<T>, N> sums{};
    geometry.for_each_reader(at, [&](std::int32_t tap, std::int64_t from) {
      const auto gradients = load<N>(dy + from);
      if (winners == nullptr) return unrolled<N>([&](int i) { sums[i] += share * gradients[i]; });
      const auto winner = load<N>(winners + from);
      unrolled<N>([&](int i) { sums[i] += winner[i] == tap ? gradients[i] : 0; });
    });
    store<N>(dx + at.index, sums);
  });
}

template <class T, int N>
KernelPointer pool_in_packs(const ops::Pool& op, const KernelRequest& request) {
  const PoolGeometry geometry(op.window, request.input(0).shape, request.output(0).shape);
  const std::int64_t windows = geometry.y.count / N;
  const bool by_warps =
      geometry.sweep.taps() >= 2 * kWarpSize && windows < std::int64_t{request.multiprocessors} * kBlockSize;
  const Launch launch = launch_for(request, windows * (by_warps ? kWarpSize : 1));
  if (op.kind == ops::PoolKind::average) {
    const auto kernel = by_warps ? &average_pool<T, N, kWarpSize> : &average_pool<T, N, 1>;
    return make_kernel([=, scale = 1 / static_cast<Wide<T>>(geometry.sweep.taps())](const Operands& operands) {
      launch(kernel, geometry, scale, operands.in<T>(0), operands.out<T>(0));
    });
  }
  const auto kernel = by_warps ? &max_pool<T, N, kWarpSize> : &max_pool<T, N, 1>;
  const Wide<T> floor = op.relu ? 0 : -std::numeric_limits<Wide<T>>::infinity();
  return make_kernel([=](const Operands& operands) {
    launch(kernel, geometry, floor, operands.in<T>(0), operands.out<T>(0), operands.out<std::int32_t>(1));
  });
}

template <class T, int N>
KernelPointer gradient_in_packs(const ops::PoolGradient& op, const KernelRequest& request) {
  const PoolGeometry geometry(op.window, request.output(0).shape, request.input(0).shape);
  const Wide<T> share = 1 / static_cast<Wide<T>>(geometry.sweep.taps());
  return make_kernel([=, launch = launch_for(request, geometry.x.count / N)](const Operands& operands) {
    launch(gather_gradient<T, N>, geometry, share, operands.in<T>(0), operands.in<std::int32_t>(1), operands.out<T>(0));
  });
}

template <class T>
KernelPointer pool(const ops::Pool& op, const KernelRequest& request) {
  return with_pack_width<T>(request.input(0).shape[1],
                            [&]<int N>(Width<N>) { return pool_in_packs<T, N>(op, request); });
}

template <class T>
KernelPointer pool_gradient(const ops::PoolGradient& op, const KernelRequest& request) {
  return with_pack_width<T>(request.input(0).shape[1],
                            [&]<int N>(Width<N>) { return gradient_in_packs<T, N>(op, request); });
}

}  // namespace

void add_pooling_kernels(KernelTable& table) {
  table.add<ops::Pool>(pool<float>, pool<double>, pool<BFloat16>, pool<Float16>);
  table.add<ops::PoolGradient>(pool_gradient<float>, pool_gradient<double>, pool_gradient<BFloat16>,
                               pool_gradient<Float16>);
}

}  // namespace tutti::cuda
