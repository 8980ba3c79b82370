#include "runtime/cuda/kernels/columns.cuh"
#include "runtime/cuda/kernels/kernels.h"
#include "runtime/math/divisor.h"
#include "runtime/ops/layer_norm.h"

namespace tutti::cuda {
namespace {

// A warp takes a row. It reads it several times, but all except the first are from the cache.
template <int N>
struct Rows {
  std::int64_t count, width;

  [[nodiscard]] Launch launch(const KernelRequest& request) const { return launch_for(request, count * kWarpSize); }

  template <class Body>
  __device__ __forceinline__ void for_each(Body body) const {
    for (std::int64_t row = thread_in_grid() / kWarpSize; row < count; row += threads_in_grid() / kWarpSize) body(row);
  }

  // body(column) for this thread's packs of a row.
  template <class Body>
  __device__ __forceinline__ void for_each_pack(Body body) const {
    for (std::int64_t column = threadIdx.x % kWarpSize * N; column < width; column += kWarpSize * N) body(column);
  }

  template <class T>
  [[nodiscard]] __device__ T mean_of(T own_sum) const {
    return sum_over_lanes(own_sum) / static_cast<T>(width);
  }
};

template <class T, class Y, int N>
__global__ void normalize_rows(Rows<N> rows, const T* x, const Wide<T>* weight, const Wide<T>* bias, Wide<T> eps, Y* y,
                               Wide<T>* saved) {
  using W = Wide<T>;
  rows.for_each([&](std::int64_t row) {
    const std::int64_t start = row * rows.width;
    const auto mean_of = [&](auto term) {
      W sum = 0;
      rows.for_each_pack([&](std::int64_t column) {
        const auto values = load<N>(x + start + column);
        unrolled<N>([&](int i) { sum += term(values[i]); });
      });
      return rows.mean_of(sum);
    };
    const W mean = mean_of([](W value) { return value; });
    const W gain = 1 / std::sqrt(mean_of([&](W value) { return (value - mean) * (value - mean); }) + eps);
    if (threadIdx.x % kWarpSize == 0) store<2>(saved + 2 * row, {mean, gain});
    rows.for_each_pack([&](std::int64_t column) {
      const auto values = load<N>(x + start + column);
      const auto weights = load<N>(weight + column);
      const auto biases = bias == nullptr ? Pack<W, N>{} : load<N>(bias + column);
      store_each<N>(y + start + column, [&](int i) { return (values[i] - mean) * gain * weights[i] + biases[i]; });
    });
  });
}

template <class T, class Y>
struct GradientInputs {
  const Y* dy;
  const T* x;
  const Wide<T>*weight, *saved;

  // body(i, dy, normalised x) for a pack.
  template <int N, class Body>
  __device__ __forceinline__ void for_each_value(std::int64_t at, const Pack<Wide<T>, 2>& mean_and_gain,
                                                 Body body) const {
    const auto gradients = load<N>(dy + at);
    const auto values = load<N>(x + at);
    unrolled<N>([&](int i) { body(i, gradients[i], (values[i] - mean_and_gain[0]) * mean_and_gain[1]); });
  }
};

template <class T, class Y, int N>
__global__ void input_gradient(Rows<N> rows, GradientInputs<T, Y> in, T* dx, bool accumulate) {
  using W = Wide<T>;
  rows.for_each([&](std::int64_t row) {
    const std::int64_t start = row * rows.width;
    const auto saved = load<2>(in.saved + 2 * row);
    W shift = 0;
    W tilt = 0;
    rows.for_each_pack([&](std::int64_t column) {
      const auto weights = load<N>(in.weight + column);
      in.template for_each_value<N>(start + column, saved, [&](int i, W dy, W normal) {
        shift += dy * weights[i];
        tilt += dy * weights[i] * normal;
      });
    });
    shift = rows.mean_of(shift);
    tilt = rows.mean_of(tilt);
    rows.for_each_pack([&](std::int64_t column) {
      const auto weights = load<N>(in.weight + column);
      Pack<W, N> result;
      in.template for_each_value<N>(start + column, saved, [&](int i, W dy, W normal) {
        result[i] = (dy * weights[i] - shift - normal * tilt) * saved[1];
      });
      store_or_add<N>(dx + start + column, result, accumulate);
    });
  });
}

template <class T>
struct StoreParameterGradients {
  T *dweight, *dbias;
  bool add_to_weight, add_to_bias;

  __device__ void operator()(std::int64_t column, const Pack<double, 2>& sums) const {
    if (dweight != nullptr) store_or_add<1>(dweight + column, {static_cast<T>(sums[0])}, add_to_weight);
    if (dbias != nullptr) store_or_add<1>(dbias + column, {static_cast<T>(sums[1])}, add_to_bias);
  }
};

template <class T, class Y, int N>
TUTTI_COLUMN_KERNEL void parameter_gradients(Columns<N> columns, double* partials,
                                             StoreParameterGradients<Wide<T>> finish, std::int64_t rows,
                                             math::Divisor width, GradientInputs<T, Y> in) {
  using W = Wide<T>;
  Pack<Pack<W, N>, 2> sums{};
  const auto add = [&](std::int64_t at, const auto& gradients, const auto& values) {
    const auto saved = load<2>(in.saved + 2 * width.divide(at).quotient);
    unrolled<N>([&](int i) {
      sums[0][i] += gradients[i] * ((values[i] - saved[0]) * saved[1]);
      sums[1][i] += gradients[i];
    });
  };
  columns.for_each_row({0, rows}, add, in.dy, in.x);
  reduce_columns<2, N, W>(columns, sums, partials, finish);
}

template <class T, class Y>
KernelPointer forward_to(const ops::LayerNorm& op, const KernelRequest& request) {
  using W = Wide<T>;
  const std::int64_t width = request.input(1).count();
  return with_pack_width<T>(width, [&]<int N>(Width<N>) {
    const Rows<N> rows{request.output(1).shape[0], width};
    return make_kernel([rows, eps = static_cast<W>(op.eps), launch = rows.launch(request)](const Operands& operands) {
      launch(normalize_rows<T, Y, N>, rows, operands.in<T>(0), operands.in<W>(1), operands.in<W>(2), eps,
             operands.out<Y>(0), operands.out<W>(1));
    });
  });
}

template <class T, class Y, int N>
KernelPointer gradient_in_packs(const KernelRequest& request, Rows<N> rows) {
  using W = Wide<T>;
  using Op = ops::LayerNormGradient;
  const ColumnReduction<2, N> reduce(request, rows.count, rows.width);
  const math::Divisor width(rows.width);
  const auto run = [=, launch = rows.launch(request), adds = request.node.accumulates](const Operands& operands) {
    const GradientInputs<T, Y> in{operands.in<Y>(Op::kDy), operands.in<T>(Op::kX), operands.in<W>(Op::kWeight),
                                  operands.in<W>(Op::kSaved)};
    // This comes first, since dx may overwrite dy.
    reduce(operands.workspace, parameter_gradients<T, Y, N>,
           StoreParameterGradients<W>{operands.out<W>(1), operands.out<W>(2), adds[1], adds[2]}, rows.count, width, in);
    if (operands.outputs[0] != nullptr) launch(input_gradient<T, Y, N>, rows, in, operands.out<T>(0), adds[0]);
  };
  return make_kernel(run, reduce.workspace_bytes());
}

// body(a value of x's type, one of y's)
template <class Body>
KernelPointer with_types(DType x, DType y, Body body) {
  return math::with_stored_float_type(y, [&]<class Y>(Y) { return x == y ? body(Y{}, Y{}) : body(Wide<Y>{}, Y{}); });
}

KernelPointer forward(const ops::LayerNorm& op, const KernelRequest& request) {
  return with_types(request.dtype(), request.output(0).dtype,
                    [&]<class T, class Y>(T, Y) { return forward_to<T, Y>(op, request); });
}

KernelPointer gradient(const ops::LayerNormGradient& /*op*/, const KernelRequest& request) {
  const TensorType& x = request.input(ops::LayerNormGradient::kX);
  const std::int64_t width = x.shape.back();
  return with_types(x.dtype, request.dtype(), [&]<class T, class Y>(T, Y) {
    return with_pack_width<T>(width, [&]<int N>(Width<N>) {
      return gradient_in_packs<T, Y, N>(request, {x.count() / width, width});
    });
  });
}

}  // namespace

void add_layer_norm_kernels(KernelTable& table) {
  table.add<ops::LayerNorm>(forward, forward, forward, forward);
  table.add<ops::LayerNormGradient>(gradient, gradient, gradient, gradient);
}

}  // namespace tutti::cuda
