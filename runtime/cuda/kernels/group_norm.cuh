#pragma once

#include "runtime/cuda/kernels/columns.cuh"
#include "runtime/math/divisor.h"
#include "runtime/math/group_norm.h"
#include "runtime/ops/group_norm.h"

// Each sample is a matrix [pixels, channels] for Columns, and the grid's z axis shares out the samples. Each direction
// leaves partial sums for every channel, joins them group by group, and then writes the result.
namespace tutti::cuda {

using math::GroupStatistics;

void add_group_norm_gradient_kernels(KernelTable& table);

struct Groups {
  std::int64_t samples, channels, pixels, groups;
  math::Divisor size;
  unsigned parts = 1;  // in which a channel's pixels are summed

  Groups(const Shape& x, std::int64_t groups)
      : samples(x[0]),
        channels(x[1]),
        pixels(element_count(axes_from(x, 2))),
        groups(groups),
        size(channels / groups) {}

  [[nodiscard]] __device__ std::int64_t start_of(std::int64_t sample) const { return sample * pixels * channels; }

  // Among all samples' groups.
  [[nodiscard]] __device__ std::int64_t group_of(std::int64_t sample, std::int64_t channel) const {
    return sample * groups + size.divide(channel).quotient;
  }

  // The partial sums are [samples, channels, 2, parts].
  [[nodiscard]] __host__ __device__ std::int64_t partials_at(std::int64_t sample, std::int64_t channel) const {
    return (sample * channels + channel) * 2 * parts;
  }

  // The entries of a table [samples, groups] for this thread's channels.
  template <int N, class Entry>
  [[nodiscard]] __device__ Pack<Entry, N> own(const Columns<N>& columns, std::int64_t sample,
                                              const Entry* table) const {
    Pack<Entry, N> entries{};
    if (!columns.is_idle()) unrolled<N>([&](int i) { entries[i] = table[group_of(sample, columns.first() + i)]; });
    return entries;
  }

  template <class Body>
  __device__ __forceinline__ void for_each_sample(Body body) const {
    for (std::int64_t sample = blockIdx.z; sample < samples; sample += gridDim.z) body(sample);
  }
};

template <int N>
struct GroupLaunches {
  Groups shape;
  Columns<N> columns;
  Launch sum, map, per_group;

  GroupLaunches(const KernelRequest& request, std::int64_t groups)
      : shape(request.input(0).shape, groups),
        columns(shape.channels),
        sum(over_samples(request)),
        map(sum),
        per_group(launch_for(request, shape.samples * groups * kWarpSize)) {
    shape.parts = sum.grid.y;
    sum.shared_bytes = sizeof(double) * kWarpsPerBlock * 2 * N * columns.lanes;
  }

  [[nodiscard]] std::size_t partials_bytes() const { return sizeof(double) * shape.partials_at(shape.samples, 0); }

 private:
  [[nodiscard]] Launch over_samples(const KernelRequest& request) const {
    Launch launch = columns.launch(request, shape.pixels);
    const std::int64_t room = std::max<std::int64_t>(
        std::int64_t{request.multiprocessors} * kColumnBlocksPerMultiprocessor / launch.grid.x, 1);
    launch.grid.z = static_cast<unsigned>(std::min(shape.samples, room));
    launch.grid.y = static_cast<unsigned>(std::min<std::int64_t>(launch.grid.y, room / launch.grid.z));
    return launch;
  }
};

// Leaves the block's part of a sample's sums.
template <int N, class T>
__device__ void store_partials(const Columns<N>& columns, const Pack<Pack<T, N>, 2>& own, double* partials) {
  reduce_columns<2, N, T>(columns, own, partials, [&](std::int64_t channel, const Pack<double, 2>& sums) {
    partials[2 * channel] = sums[0];
    partials[2 * channel + 1] = sums[1];
  });
  __syncthreads();  // the next sample uses the same shared memory
}

// body(index) for each of `count` tasks, by one warp each.
template <class Body>
__device__ __forceinline__ void for_each_by_warp(std::int64_t count, Body body) {
  for (std::int64_t index = thread_in_grid() / kWarpSize; index < count; index += threads_in_grid() / kWarpSize)
    body(index);
}

// A warp's totals of the partial sums of `count` channels, `stride` apart, each times its pair of factors(index).
template <class Factors>
__device__ Pack<double, 2> join_partials(const double* partials, std::int64_t count, std::int64_t stride,
                                         unsigned parts, Factors factors) {
  Pack<double, 2> sums{};
  for (std::int64_t term = threadIdx.x % kWarpSize; term < count * parts; term += kWarpSize) {
    const std::int64_t index = term / parts;
    const Pack<double, 2> factor = factors(index);
    unrolled<2>([&](int k) { sums[k] += factor[k] * partials[index * stride + k * parts + term % parts]; });
  }
  return {sum_over_lanes(sums[0]), sum_over_lanes(sums[1])};
}

}  // namespace tutti::cuda
