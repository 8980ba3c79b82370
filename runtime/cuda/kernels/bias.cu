#include "runtime/cuda/kernels/columns.cuh"
#include "runtime/math/activations.h"

namespace tutti::cuda {
namespace {

template <class T, int N>
__global__ void add_bias(Columns<N> columns, std::int64_t rows, const T* bias, bool relu, T* y) {
  const auto own_bias = bias == nullptr ? Pack<Wide<T>, N>{} : columns.own(bias);
  columns.for_each_row({0, rows}, [&](std::int64_t at) {
    const auto values = load<N>(y + at);
    store_each<N>(y + at, [&](int i) {
      const Wide<T> sum = values[i] + own_bias[i];
      return relu ? math::Relu::value(sum) : sum;
    });
  });
}

template <class T>
struct StoreSum {
  T* sums;
  bool accumulate;

  __device__ void operator()(std::int64_t channel, const Pack<double, 1>& sum) const {
    store_or_add<1>(sums + channel, {static_cast<Wide<T>>(sum[0])}, accumulate);
  }
};

template <class T, int N>
__global__ void sum_columns(Columns<N> columns, double* partials, StoreSum<T> finish, std::int64_t rows,
                            const T* matrix) {
  Pack<Pack<Wide<T>, N>, 1> sums{};
  columns.for_each_row({0, rows}, [&](std::int64_t at) {
    const auto values = load<N>(matrix + at);
    unrolled<N>([&](int i) { sums[0][i] += values[i]; });
  });
  reduce_columns<1, N, Wide<T>>(columns, sums, partials, finish);
}

template <class T, int N>
KernelPointer bias_kernel(const KernelRequest& request, std::int64_t rows, std::int64_t channels, bool relu) {
  const Columns<N> columns(channels);
  return make_kernel([=, launch = columns.map_launch(request, rows)](const Operands& operands) {
    const T* bias = operands.in<T>(0);
    if (bias != nullptr || relu) launch(add_bias<T, N>, columns, rows, bias, relu, operands.out<T>(0));
  });
}

template <class T, int N>
KernelPointer sums_kernel(const KernelRequest& request, std::int64_t rows, std::int64_t channels, bool accumulate) {
  const ColumnReduction<1, N> reduce(request, rows, channels);
  return make_kernel(
      [=](const Operands& operands) {
        reduce(operands.workspace, sum_columns<T, N>, StoreSum<T>{operands.out<T>(0), accumulate}, rows,
               operands.in<T>(0));
      },
      reduce.workspace_bytes());
}

}  // namespace

KernelPointer bias_and_relu(const KernelRequest& request, std::int64_t rows, std::int64_t channels, bool relu) {
  return math::with_stored_float_type(request.dtype(), [&]<class T>(T) {
    return with_pack_width<T>(channels,
                              [&]<int N>(Width<N>) { return bias_kernel<T, N>(request, rows, channels, relu); });
  });
}

KernelPointer column_sums(const KernelRequest& request, std::int64_t rows, std::int64_t channels, bool accumulate) {
  return math::with_stored_float_type(request.dtype(), [&]<class T>(T) {
    return with_pack_width<T>(channels,
                              [&]<int N>(Width<N>) { return sums_kernel<T, N>(request, rows, channels, accumulate); });
  });
}

}  // namespace tutti::cuda
