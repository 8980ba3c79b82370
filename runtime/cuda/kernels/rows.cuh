#pragma once

#include "runtime/cuda/kernels/reduce.cuh"
#include "runtime/math/divisor.h"
#include "runtime/math/step_mask.h"

// What the kernels for tables and sequences share.
namespace tutti::cuda {

using math::is_real;
using math::step_weight;

// A matrix in which each thread takes N neighbouring columns of one row.
template <int N>
struct RowPacks {
  std::int64_t rows, width;
  math::Divisor packs_per_row;

  RowPacks(std::int64_t rows, std::int64_t width) : rows(rows), width(width), packs_per_row(width / N) {}

  [[nodiscard]] TUTTI_PORTABLE std::int64_t count() const { return rows * packs_per_row.value(); }

  // body(row, first column)
  template <class Body>
  __device__ __forceinline__ void for_each(Body body) const {
    for (std::int64_t i = thread_in_grid(); i < count(); i += threads_in_grid()) {
      const math::Division at = packs_per_row.divide(i);
      body(at.quotient, at.remainder * N);
    }
  }
};

// y [samples, width] = the mean over each sample's real steps, of the rows of x that `ids` names, or else of its own.
// `lanes` threads share the steps of one pack, so that long sequences of narrow rows still fill the GPU.
template <class T, int N>
static __global__ void mean_of_rows(const T* x, const std::int32_t* ids, const std::int32_t* mask, T* y,
                                    RowPacks<N> packs, std::int64_t steps, int lanes) {
  const unsigned lane = threadIdx.x % lanes;
  const std::int64_t per_block = kBlockSize / lanes;
  for (std::int64_t start = blockIdx.x * per_block; start < packs.count(); start += gridDim.x * per_block) {
    // A thread past the end has no steps, but still takes part in the shuffles.
    const std::int64_t pack = start + threadIdx.x / lanes;
    const math::Division at = packs.packs_per_row.divide(pack);
    const std::int64_t end = pack < packs.count() ? (at.quotient + 1) * steps : 0;
    Pack<Wide<T>, N> sum{};
    int real = 0;
    for (std::int64_t step = at.quotient * steps + lane; step < end; step += lanes) {
      if (!is_real(mask, step)) continue;
      const auto row = load<N>(x + (ids == nullptr ? step : ids[step]) * packs.width + at.remainder * N);
      unrolled<N>([&](int i) { sum[i] += row[i]; });
      ++real;
    }
    real = sum_over_lanes(real, lanes);
    unrolled<N>([&](int i) { sum[i] = sum_over_lanes(sum[i], lanes); });
    if (end > 0 && lane == 0)
      store_each<N>(y + pack * N, [&](int i) { return real == 0 ? 0 : sum[i] / Wide<T>(real); });
  }
}

// Prepares mean_of_rows for a node whose output is y. operands_of(operands) gives x, ids and mask.
template <class T, class OperandsOf>
KernelPointer mean_of_rows_kernel(const KernelRequest& request, std::int64_t steps, OperandsOf operands_of) {
  const Shape& shape = request.output(0).shape;
  return with_pack_width<T>(shape[1], [&]<int N>(Width<N>) {
    const RowPacks<N> packs(shape[0], shape[1]);
    const std::int64_t enough = std::int64_t{request.multiprocessors} * kBlockSize * kReductionBlocksPerMultiprocessor;
    int lanes = 1;
    while (lanes < kWarpSize && 2 * lanes <= steps && packs.count() * lanes < enough) lanes *= 2;
    return make_kernel([=, launch = launch_for(request, packs.count() * lanes)](const Operands& operands) {
      const auto [x, ids, mask] = operands_of(operands);
      launch(mean_of_rows<T, N>, x, ids, mask, operands.out<T>(0), packs, steps, lanes);
    });
  });
}

}  // namespace tutti::cuda
