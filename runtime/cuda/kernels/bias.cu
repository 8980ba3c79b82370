#include "runtime/cuda/kernels/bias.h"
#include "runtime/cuda/kernels/columns.cuh"
#include "runtime/math/activations.h"
#include "runtime/ops/bias.h"

namespace tutti::cuda {
namespace {

template <class T, int N>
TUTTI_COLUMN_KERNEL void add_bias(Columns<N> columns, std::int64_t rows, const T* bias, bool relu, const T* x, T* y) {
  const auto own_bias = bias == nullptr ? Pack<Wide<T>, N>{} : columns.own(bias);
  const auto add = [&](std::int64_t at, const auto& values) {
    store_each<N>(y + at, [&](int i) {
      const Wide<T> sum = values[i] + own_bias[i];
      return relu ? math::Relu::value(sum) : sum;
    });
  };
  columns.for_each_row({0, rows}, add, x);
}

template <class T>
struct StoreSum {
  T* sums;
  bool accumulate;

  __device__ void operator()(std::int64_t channel, const Pack<double, 1>& sum) const {
    store_or_add<1>(sums + channel, {static_cast<Wide<T>>(sum[0])}, accumulate);
  }
};

template <class T, class Sum, int N>
TUTTI_COLUMN_KERNEL void sum_columns(Columns<N> columns, double* partials, StoreSum<Sum> finish, std::int64_t rows,
                                     const T* matrix) {
  Pack<Pack<Wide<T>, N>, 1> sums{};
  const auto add = [&](std::int64_t /*at*/, const auto& values) {
    unrolled<N>([&](int i) { sums[0][i] += values[i]; });
  };
  columns.template for_each_row<Direction::backward>({0, rows}, add, matrix);
  reduce_columns<1, N, Wide<T>>(columns, sums, partials, finish);
}

template <class T, int N>
KernelPointer bias_kernel(const KernelRequest& request, std::int64_t rows, std::int64_t channels, bool relu) {
  const Columns<N> columns(channels);
  return make_kernel([=, launch = columns.launch(request, rows)](const Operands& operands) {
    const T* bias = operands.in<T>(0);
    T* y = operands.out<T>(0);
    if (bias != nullptr || relu) launch(add_bias<T, N>, columns, rows, bias, relu, y, y);
  });
}

template <class T, class Sum, int N>
KernelPointer sums_kernel(const KernelRequest& request, std::int64_t rows, std::int64_t channels, bool accumulate) {
  const ColumnReduction<1, N> reduce(request, rows, channels);
  return make_kernel(
      [=](const Operands& operands) {
        reduce(operands.workspace, sum_columns<T, Sum, N>, StoreSum<Sum>{operands.out<Sum>(0), accumulate}, rows,
               operands.in<T>(0));
      },
      reduce.workspace_bytes());
}

template <class T>
KernelPointer bias(const ops::Bias& /*op*/, const KernelRequest& request) {
  const std::int64_t channels = request.input(1).count();
  const std::int64_t rows = request.input(0).count() / channels;
  return with_pack_width<T>(channels, [&]<int N>(Width<N>) {
    const Columns<N> columns(channels);
    return make_kernel([columns, rows, launch = columns.launch(request, rows)](const Operands& operands) {
      launch(add_bias<T, N>, columns, rows, operands.in<T>(1), false, operands.in<T>(0), operands.out<T>(0));
    });
  });
}

KernelPointer bias_gradient(const ops::BiasGradient& /*op*/, const KernelRequest& request) {
  const std::int64_t channels = request.output(0).count();
  return column_sums(request, request.input(0).count() / channels, channels, request.node.accumulates[0]);
}

}  // namespace

void add_bias_kernels(KernelTable& table) {
  table.add<ops::Bias>(bias<float>, bias<double>, bias<BFloat16>, bias<Float16>);
  table.add<ops::BiasGradient>(bias_gradient, bias_gradient, bias_gradient, bias_gradient);
}

KernelPointer bias_and_relu(const KernelRequest& request, std::int64_t rows, std::int64_t channels, bool relu) {
  return math::with_stored_float_type(request.dtype(), [&]<class T>(T) {
    return with_pack_width<T>(channels,
                              [&]<int N>(Width<N>) { return bias_kernel<T, N>(request, rows, channels, relu); });
  });
}

KernelPointer column_sums(const KernelRequest& request, std::int64_t rows, std::int64_t channels, bool accumulate) {
  const bool widens = request.graph.type(request.node.outputs.back()).dtype != request.dtype();
  return math::with_stored_float_type(request.dtype(), [&]<class T>(T) {
    return with_pack_width<T>(channels, [&]<int N>(Width<N>) {
      return (widens ? sums_kernel<T, Wide<T>, N> : sums_kernel<T, T, N>)(request, rows, channels, accumulate);
    });
  });
}

}  // namespace tutti::cuda
