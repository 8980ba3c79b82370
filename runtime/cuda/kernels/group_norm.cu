#include "runtime/cuda/kernels/group_norm.cuh"
#include "runtime/cuda/kernels/kernels.h"

namespace tutti::cuda {
namespace {

// Distances are taken to the first value of the channel's group.
template <class T>
__device__ Wide<T> origin_of(const Groups& shape, const T* x, std::int64_t sample, std::int64_t channel) {
  return x[shape.start_of(sample) + channel - shape.size.divide(channel).remainder];
}

template <class T, int N>
TUTTI_COLUMN_KERNEL void sum_distances(Columns<N> columns, Groups shape, const T* x, double* partials) {
  shape.for_each_sample([&](std::int64_t sample) {
    Pack<Wide<T>, N> origin{};
    if (!columns.is_idle()) unrolled<N>([&](int i) { origin[i] = origin_of(shape, x, sample, columns.first() + i); });
    Pack<Pack<Wide<T>, N>, 2> sums{};
    const auto add = [&](std::int64_t /*at*/, const auto& values) {
      unrolled<N>([&](int i) {
        const Wide<T> distance = values[i] - origin[i];
        sums[0][i] += distance;
        sums[1][i] += distance * distance;
      });
    };
    columns.for_each_row({0, shape.pixels}, add, x + shape.start_of(sample));
    store_partials<N, Wide<T>>(columns, sums, partials + shape.partials_at(sample, 0));
  });
}

template <class T>
__global__ void save_statistics(Groups shape, const T* x, const double* partials, double eps,
                                GroupStatistics<Wide<T>>* saved) {
  for_each_by_warp(shape.samples * shape.groups, [&](std::int64_t group) {
    const std::int64_t size = shape.size.value();
    const std::int64_t sample = group / shape.groups;
    const std::int64_t first = group % shape.groups * size;
    const auto sums = join_partials(partials + shape.partials_at(sample, first), size, shape.partials_at(0, 1),
                                    shape.parts, [](std::int64_t) {
                                      return Pack<double, 2>{1, 1};
                                    });
    if (threadIdx.x % kWarpSize != 0) return;
    saved[group] = GroupStatistics<Wide<T>>::from(
        {shape.pixels * size, origin_of(shape, x, sample, first), sums[0], sums[1]}, eps);
  });
}

template <class T, int N>
TUTTI_COLUMN_KERNEL void normalise_groups(Columns<N> columns, Groups shape, const GroupStatistics<Wide<T>>* saved,
                                          const Wide<T>* weights, const Wide<T>* biases, bool relu, const T* x, T* y) {
  const auto weight = columns.own(weights);
  const auto bias = columns.own(biases);
  shape.for_each_sample([&](std::int64_t sample) {
    const auto group = shape.own(columns, sample, saved);
    const std::int64_t start = shape.start_of(sample);
    const auto write = [&](std::int64_t at, const auto& values) {
      store_each<N>(y + start + at, [&](int i) {
        const Wide<T> result = group[i].normalised(values[i], weight[i], bias[i]);
        return relu ? math::Relu::value(result) : result;
      });
    };
    columns.for_each_row({0, shape.pixels}, write, x + start);
  });
}

template <class T, int N>
KernelPointer in_packs(const ops::GroupNorm& op, const KernelRequest& request) {
  using W = Wide<T>;
  const GroupLaunches<N> launch(request, op.groups);
  const auto run = [launch, eps = op.eps, relu = op.relu](const Operands& operands) {
    const T* x = operands.in<T>(0);
    auto* partials = reinterpret_cast<double*>(operands.workspace);
    auto* saved = operands.out<GroupStatistics<W>>(1);
    launch.sum(sum_distances<T, N>, launch.columns, launch.shape, x, partials);
    launch.per_group(save_statistics<T>, launch.shape, x, partials, eps, saved);
    launch.map(normalise_groups<T, N>, launch.columns, launch.shape, saved, operands.in<W>(1), operands.in<W>(2), relu,
               x, operands.out<T>(0));
  };
  return make_kernel(run, launch.partials_bytes());
}

template <class T>
KernelPointer forward(const ops::GroupNorm& op, const KernelRequest& request) {
  return with_pack_width<T>(request.input(0).shape[1], [&]<int N>(Width<N>) { return in_packs<T, N>(op, request); });
}

}  // namespace

void add_group_norm_kernels(KernelTable& table) {
  table.add<ops::GroupNorm>(forward<float>, forward<double>, forward<BFloat16>, forward<Float16>);
  add_group_norm_gradient_kernels(table);
}

}  // namespace tutti::cuda
