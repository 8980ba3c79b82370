#include "runtime/cuda/kernels/columns.cuh"
#include "runtime/cuda/kernels/kernels.h"
#include "runtime/math/batch_norm.h"
#include "runtime/ops/batch_norm.h"
#include "runtime/ops/control.h"

// Each direction is one pass for the sums of each channel, and one to write the result.
namespace tutti::cuda {
namespace {

// The rows of x, of which the real samples' come first.
struct Rows {
  const ops::StepControl* control;
  std::int64_t per_sample, all;

  [[nodiscard]] __device__ Range real() const { return {0, control->samples * per_sample}; }
  [[nodiscard]] __device__ Range padding() const { return {real().end, all}; }

  [[nodiscard]] Rows under(const ops::StepControl* step) const { return {step, per_sample, all}; }
};

Rows rows_of(const Shape& x) {
  const std::int64_t per_sample = element_count(axes_from(x, 2));
  return {nullptr, per_sample, x[0] * per_sample};
}

template <class T>
struct NormParameters {
  const T* mean;
  const T* spread;  // the inverse deviation, or in evaluation the variance
  const T* weight;
  const T* bias;
  bool is_variance = false;
  T eps = 0;
};

// One thread's channels.
template <class T, int N>
struct Norm {
  Pack<T, N> mean, scale, bias;

  __device__ Norm(const Columns<N>& columns, const NormParameters<T>& parameters)
      : mean(columns.own(parameters.mean)), scale(columns.own(parameters.weight)), bias(columns.own(parameters.bias)) {
    const auto spread = columns.own(parameters.spread);
    unrolled<N>([&](int i) {
      scale[i] *= parameters.is_variance ? math::inverse_deviation(spread[i], parameters.eps) : spread[i];
    });
  }

  __device__ T operator()(T x, int i) const { return math::normalised(x, mean[i], scale[i], bias[i]); }

  // The gradient before a fused ReLU.
  [[nodiscard]] __device__ T masked(T dy, T x, int i, bool relu) const { return !relu || (*this)(x, i) > 0 ? dy : 0; }
};

template <class T, int N>
__device__ void zero_padding(const Columns<N>& columns, const Rows& rows, T* tensor) {
  columns.for_each_row(rows.padding(), [&](std::int64_t at) { store<N>(tensor + at, {}); });
}

template <class T>
struct StoreMoments {
  Rows rows;
  const T* x;
  Wide<T>* mean;
  Wide<T>* inverse_deviation;
  Wide<T>* running_mean;
  Wide<T>* running_variance;
  double eps, momentum;

  __device__ void operator()(std::int64_t c, const Pack<double, 2>& sums) const {
    const math::ChannelMoments moments(rows.real().end, rows.all > 0 ? Wide<T>(x[c]) : 0, sums[0], sums[1]);
    mean[c] = Wide<T>(moments.mean);
    inverse_deviation[c] = Wide<T>(math::inverse_deviation(moments.variance, eps));
    moments.blend_into(running_mean[c], running_variance[c], momentum);
  }
};

template <class T, int N>
__global__ void measure(Columns<N> columns, double* partials, StoreMoments<T> finish) {
  const auto origin = finish.rows.all > 0 ? columns.own(finish.x) : Pack<Wide<T>, N>{};
  Pack<Pack<Wide<T>, N>, 2> sums{};
  columns.for_each_row(finish.rows.real(), [&](std::int64_t at) {
    const auto values = load<N>(finish.x + at);
    unrolled<N>([&](int i) {
      const Wide<T> distance = values[i] - origin[i];
      sums[0][i] += distance;
      sums[1][i] += distance * distance;
    });
  });
  reduce_columns<2, N, Wide<T>>(columns, sums, partials, finish);
}

template <class T, int N>
__global__ void normalise(Columns<N> columns, Rows rows, NormParameters<Wide<T>> parameters, bool relu, const T* x,
                          const T* residual, T* y) {
  const Norm<Wide<T>, N> norm(columns, parameters);
  columns.for_each_row(rows.real(), [&](std::int64_t at) {
    const auto values = load<N>(x + at);
    const auto shortcut = residual == nullptr ? Pack<Wide<T>, N>{} : load<N>(residual + at);
    store_each<N>(y + at, [&](int i) {
      const Wide<T> sum = norm(values[i], i) + shortcut[i];
      return relu ? math::Relu::value(sum) : sum;
    });
  });
  zero_padding(columns, rows, y);
}

template <class T>
struct StoreGradients {
  Rows rows;
  const T* inverse_deviation;
  T* dweight;
  T* dbias;
  bool adds_to_dweight, adds_to_dbias;
  T* offset;
  T* slope;

  __device__ void operator()(std::int64_t c, const Pack<double, 2>& sums) const {
    const math::ChannelGradients gradients(rows.real().end, inverse_deviation[c], sums[0], sums[1]);
    if (dweight != nullptr) store_or_add<1>(dweight + c, {T(gradients.weight)}, adds_to_dweight);
    if (dbias != nullptr) store_or_add<1>(dbias + c, {T(gradients.bias)}, adds_to_dbias);
    offset[c] = T(gradients.offset);
    slope[c] = T(gradients.slope);
  }
};

template <class T, int N>
__global__ void measure_gradient(Columns<N> columns, double* partials, StoreGradients<Wide<T>> finish,
                                 NormParameters<Wide<T>> parameters, bool relu, const T* dy, const T* x) {
  const Norm<Wide<T>, N> norm(columns, parameters);
  Pack<Pack<Wide<T>, N>, 2> sums{};
  columns.for_each_row(finish.rows.real(), [&](std::int64_t at) {
    const auto gradients = load<N>(dy + at);
    const auto values = load<N>(x + at);
    unrolled<N>([&](int i) {
      const Wide<T> gradient = norm.masked(gradients[i], values[i], i, relu);
      sums[0][i] += gradient;
      sums[1][i] += gradient * (values[i] - norm.mean[i]);
    });
  });
  reduce_columns<2, N, Wide<T>>(columns, sums, partials, finish);
}

template <class T, int N>
__global__ void propagate(Columns<N> columns, StoreGradients<Wide<T>> measured, NormParameters<Wide<T>> parameters,
                          bool relu, const T* dy, const T* x, T* dx) {
  const Norm<Wide<T>, N> norm(columns, parameters);
  const auto offset = columns.own(measured.offset);
  const auto slope = columns.own(measured.slope);
  columns.for_each_row(measured.rows.real(), [&](std::int64_t at) {
    const auto gradients = load<N>(dy + at);
    const auto values = load<N>(x + at);
    store_each<N>(dx + at, [&](int i) {
      const Wide<T> gradient = norm.masked(gradients[i], values[i], i, relu);
      return math::norm_input_gradient(gradient, values[i], norm.mean[i], norm.scale[i], offset[i], slope[i]);
    });
  });
  zero_padding(columns, measured.rows, dx);
}

template <class T, int N>
KernelPointer forward_in_packs(const ops::BatchNorm& op, const KernelRequest& request) {
  using Op = ops::BatchNorm;
  using W = Wide<T>;
  const Rows all_rows = rows_of(request.input(Op::kX).shape);
  const Columns<N> columns(request.input(Op::kX).shape[1]);
  const ColumnReduction<2, N> reduce(request, all_rows.all, columns.channels);
  const auto run = [=, launch = columns.map_launch(request, all_rows.all)](const Operands& operands) {
    const Rows rows = all_rows.under(operands.in<ops::StepControl>(Op::kControl));
    const T* x = operands.in<T>(Op::kX);
    NormParameters<W> parameters{operands.in<W>(Op::kRunningMean),
                                 operands.in<W>(Op::kRunningVar),
                                 operands.in<W>(Op::kWeight),
                                 operands.in<W>(Op::kBias),
                                 !op.training,
                                 W(op.eps)};
    if (op.training) {
      W* mean = operands.out<W>(1);
      W* spread = mean + columns.channels;
      reduce(operands.workspace, measure<T, N>,
             StoreMoments<T>{rows, x, mean, spread, operands.out<W>(2), operands.out<W>(3), op.eps, op.momentum});
      parameters.mean = mean;
      parameters.spread = spread;
    }
    launch(normalise<T, N>, columns, rows, parameters, op.relu, x, operands.in<T>(Op::kResidual), operands.out<T>(0));
  };
  return make_kernel(run, op.training ? reduce.workspace_bytes() : 0);
}

template <class T, int N>
KernelPointer gradient_in_packs(bool relu, const KernelRequest& request) {
  using Op = ops::BatchNormGradient;
  using W = Wide<T>;
  const Rows all_rows = rows_of(request.input(Op::kX).shape);
  const Columns<N> columns(request.input(Op::kX).shape[1]);
  const ColumnReduction<2, N> reduce(request, all_rows.all, columns.channels);
  const std::bitset<8> adds = request.node.accumulates;
  const auto run = [=, launch = columns.map_launch(request, all_rows.all)](const Operands& operands) {
    const Rows rows = all_rows.under(operands.in<ops::StepControl>(Op::kControl));
    const T* dy = operands.in<T>(Op::kDy);
    const T* x = operands.in<T>(Op::kX);
    const W* saved = operands.in<W>(Op::kSaved);
    const NormParameters<W> parameters{saved, saved + columns.channels, operands.in<W>(Op::kWeight),
                                       operands.in<W>(Op::kBias)};
    W* offset = reinterpret_cast<W*>(operands.workspace + reduce.workspace_bytes());
    const StoreGradients<W> finish{
        rows,   parameters.spread,        operands.out<W>(1), operands.out<W>(2), adds[1], adds[2],
        offset, offset + columns.channels};
    reduce(operands.workspace, measure_gradient<T, N>, finish, parameters, relu, dy, x);
    if (T* dx = operands.out<T>(0)) launch(propagate<T, N>, columns, finish, parameters, relu, dy, x, dx);
  };
  return make_kernel(run, reduce.workspace_bytes() + 2 * sizeof(W) * columns.channels);
}

template <class T>
KernelPointer forward(const ops::BatchNorm& op, const KernelRequest& request) {
  return with_pack_width<T>(request.input(0).shape[1],
                            [&]<int N>(Width<N>) { return forward_in_packs<T, N>(op, request); });
}

template <class T>
KernelPointer gradient(const ops::BatchNormGradient& op, const KernelRequest& request) {
  return with_pack_width<T>(request.input(0).shape[1],
                            [&]<int N>(Width<N>) { return gradient_in_packs<T, N>(op.relu, request); });
}

}  // namespace

void add_batch_norm_kernels(KernelTable& table) {
  table.add<ops::BatchNorm>(forward<float>, forward<double>, forward<BFloat16>);
  table.add<ops::BatchNormGradient>(gradient<float>, gradient<double>, gradient<BFloat16>);
}

}  // namespace tutti::cuda
