#include "runtime/cuda/kernels/group_norm.cuh"

namespace tutti::cuda {
namespace {

using math::GroupCorrection;

template <class T>
struct GradientInputs {
  const T* dy;
  const T* x;
  const Wide<T>* weight;
  const Wide<T>* bias;
  const GroupStatistics<Wide<T>>* saved;
  bool relu;
};

// One thread's channels in one sample.
template <class T, int N>
struct OwnChannels {
  Pack<Wide<T>, N> weight, bias;
  Pack<GroupStatistics<Wide<T>>, N> group;
  bool relu;

  __device__ OwnChannels(const Columns<N>& columns, const Groups& shape, const GradientInputs<T>& in,
                         std::int64_t sample)
      : weight(columns.own(in.weight)),
        bias(columns.own(in.bias)),
        group(shape.own(columns, sample, in.saved)),
        relu(in.relu) {}

  // The gradient before a fused ReLU.
  [[nodiscard]] __device__ Wide<T> masked(Wide<T> dy, Wide<T> x, int i) const {
    return !relu || group[i].normalised(x, weight[i], bias[i]) > 0 ? dy : 0;
  }
};

template <class T, int N>
TUTTI_COLUMN_KERNEL void sum_gradients(Columns<N> columns, Groups shape, GradientInputs<T> in, double* partials) {
  shape.for_each_sample([&](std::int64_t sample) {
    const OwnChannels<T, N> own(columns, shape, in, sample);
    const std::int64_t start = shape.start_of(sample);
    Pack<Pack<Wide<T>, N>, 2> sums{};
    const auto add = [&](std::int64_t /*at*/, const auto& gradients, const auto& values) {
      unrolled<N>([&](int i) {
        const Wide<T> gradient = own.masked(gradients[i], values[i], i);
        sums[0][i] += gradient;
        sums[1][i] += gradient * (values[i] - own.group[i].mean);
      });
    };
    columns.for_each_row({0, shape.pixels}, add, in.dy + start, in.x + start);
    store_partials<N, Wide<T>>(columns, sums, partials + shape.partials_at(sample, 0));
  });
}

template <class T>
__global__ void store_parameter_gradients(Groups shape, const GroupStatistics<T>* saved, const double* partials,
                                          T* dweight, bool adds_to_dweight, T* dbias, bool adds_to_dbias) {
  for_each_by_warp(shape.channels, [&](std::int64_t c) {
    const auto sums = join_partials(partials + shape.partials_at(0, c), shape.samples, shape.partials_at(1, 0),
                                    shape.parts, [&](std::int64_t sample) {
                                      return Pack<double, 2>{1, saved[shape.group_of(sample, c)].inverse_deviation};
                                    });
    if (threadIdx.x % kWarpSize != 0) return;
    store_or_add<1>(dweight + c, {T(sums[1])}, adds_to_dweight);
    store_or_add<1>(dbias + c, {T(sums[0])}, adds_to_dbias);
  });
}

template <class T>
__global__ void store_corrections(Groups shape, const GroupStatistics<T>* saved, const double* partials,
                                  const T* weight, GroupCorrection<T>* corrections) {
  for_each_by_warp(shape.samples * shape.groups, [&](std::int64_t group) {
    const std::int64_t size = shape.size.value();
    const std::int64_t first = group % shape.groups * size;
    const auto sums = join_partials(partials + shape.partials_at(0, group * size), size, shape.partials_at(0, 1),
                                    shape.parts, [&](std::int64_t i) {
                                      return Pack<double, 2>{weight[first + i], weight[first + i]};
                                    });
    if (threadIdx.x % kWarpSize != 0) return;
    corrections[group] = GroupCorrection<T>::from({static_cast<double>(shape.pixels * size), sums[0], sums[1]},
                                                  saved[group].inverse_deviation);
  });
}

template <class T, int N>
TUTTI_COLUMN_KERNEL void propagate_groups(Columns<N> columns, Groups shape, GradientInputs<T> in,
                                          const GroupCorrection<Wide<T>>* corrections, T* dx) {
  shape.for_each_sample([&](std::int64_t sample) {
    const OwnChannels<T, N> own(columns, shape, in, sample);
    const auto correction = shape.own(columns, sample, corrections);
    const std::int64_t start = shape.start_of(sample);
    const auto write = [&](std::int64_t at, const auto& gradients, const auto& values) {
      store_each<N>(dx + start + at, [&](int i) {
        return math::group_input_gradient(own.masked(gradients[i], values[i], i), values[i], own.weight[i],
                                          own.group[i], correction[i]);
      });
    };
    columns.for_each_row({0, shape.pixels}, write, in.dy + start, in.x + start);
  });
}

template <class T, int N>
KernelPointer in_packs(const ops::GroupNormGradient& op, const KernelRequest& request) {
  using Op = ops::GroupNormGradient;
  using W = Wide<T>;
  const GroupLaunches<N> launch(request, op.groups);
  const Launch per_channel = launch_for(request, launch.shape.channels * kWarpSize);
  const auto run = [=, relu = op.relu, adds = request.node.accumulates](const Operands& operands) {
    const GradientInputs<T> in{operands.in<T>(Op::kDy),
                               operands.in<T>(Op::kX),
                               operands.in<W>(Op::kWeight),
                               operands.in<W>(Op::kBias),
                               operands.in<GroupStatistics<W>>(Op::kSaved),
                               relu};
    auto* partials = reinterpret_cast<double*>(operands.workspace);
    launch.sum(sum_gradients<T, N>, launch.columns, launch.shape, in, partials);
    per_channel(store_parameter_gradients<W>, launch.shape, in.saved, partials, operands.out<W>(1), adds[1],
                operands.out<W>(2), adds[2]);
    if (operands.outputs[0] == nullptr) return;
    auto* corrections = reinterpret_cast<GroupCorrection<W>*>(operands.workspace + launch.partials_bytes());
    launch.per_group(store_corrections<W>, launch.shape, in.saved, partials, in.weight, corrections);
    launch.map(propagate_groups<T, N>, launch.columns, launch.shape, in, corrections, operands.out<T>(0));
  };
  return make_kernel(run, launch.partials_bytes() + request.input(Op::kSaved).bytes());
}

template <class T>
KernelPointer gradient(const ops::GroupNormGradient& op, const KernelRequest& request) {
  return with_pack_width<T>(request.input(0).shape[1], [&]<int N>(Width<N>) { return in_packs<T, N>(op, request); });
}

}  // namespace

void add_group_norm_gradient_kernels(KernelTable& table) {
  table.add<ops::GroupNormGradient>(gradient<float>, gradient<double>, gradient<BFloat16>, gradient<Float16>);
}

}  // namespace tutti::cuda
