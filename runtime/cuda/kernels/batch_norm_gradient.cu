#include "runtime/cuda/kernels/batch_norm.cuh"
#include "runtime/math/activations.h"

namespace tutti::cuda {
namespace {

using Op = ops::BatchNormBackward;

template <class T>
struct StoreGradients {
  const T* inverse_deviation;
  T* dweight;
  T* dbias;
  bool adds_to_dweight, adds_to_dbias;
  T* offset;
  T* slope;

  __device__ void operator()(std::int64_t c, const ChannelSums& own, const ChannelSums& all) const {
    const math::ChannelGradients gradients(inverse_deviation[c], own, all);
    if (dweight != nullptr) store_or_add<1>(dweight + c, {T(gradients.weight)}, adds_to_dweight);
    if (dbias != nullptr) store_or_add<1>(dbias + c, {T(gradients.bias)}, adds_to_dbias);
    offset[c] = T(gradients.offset);
    slope[c] = T(gradients.slope);
  }
};

// Keeps the sums for the ranks to add up if there is a place for them, and else uses them at once.
template <class T>
struct FinishGradientSums {
  Rows rows;
  StoreGradients<T> use;
  ChannelSums* own = nullptr;
  ChannelSums* all = nullptr;

  __device__ void operator()(std::int64_t c, const Pack<double, 2>& totals) const {
    const ChannelSums sums{static_cast<double>(rows.real().end), totals[0], totals[1]};
    if (own == nullptr) return use(c, sums, sums);
    own[c] = all[c] = sums;
  }
};

template <class T>
__global__ void use_gradient_sums(std::int64_t channels, const ChannelSums* own, const ChannelSums* all,
                                  StoreGradients<T> use) {
  for (std::int64_t c = thread_in_grid(); c < channels; c += threads_in_grid()) use(c, own[c], all[c]);
}

// Given y, it also stores dy as the ReLU leaves it.
template <class T, int N, bool kMasksByY>
TUTTI_COLUMN_KERNEL void measure_gradient(Columns<N> columns, double* partials, FinishGradientSums<Wide<T>> finish,
                                          NormParameters<Wide<T>> parameters, bool relu, T* masked, const T* dy,
                                          const T* x, const T* y) {
  const Norm<Wide<T>, N> norm(columns, parameters);
  Pack<Pack<Wide<T>, N>, 2> sums{};
  const auto add = [&](std::int64_t at, Pack<Wide<T>, N> gradients, const auto& values, const auto&... outputs) {
    unrolled<N>([&](int i) {
      gradients[i] = kMasksByY ? (gradients[i] * ... * math::Relu::slope(outputs[i]))
                               : norm.masked(gradients[i], values[i], i, relu);
      sums[0][i] += gradients[i];
      sums[1][i] += gradients[i] * (values[i] - norm.mean[i]);
    });
    if (kMasksByY) store<N>(masked + at, gradients);
  };
  if constexpr (kMasksByY) {
    columns.template for_each_row<Direction::backward>(finish.rows.real(), add, dy, x, y);
    zero_padding(columns, finish.rows, masked);
  } else {
    columns.template for_each_row<Direction::backward>(finish.rows.real(), add, dy, x);
  }
  reduce_columns<2, N, Wide<T>>(columns, sums, partials, finish);
}

template <class T, int N>
TUTTI_COLUMN_KERNEL void propagate(Columns<N> columns, Rows rows, StoreGradients<Wide<T>> measured,
                                   NormParameters<Wide<T>> parameters, bool relu, const T* dy, const T* x, T* dx) {
  const Norm<Wide<T>, N> norm(columns, parameters);
  const auto offset = columns.own(measured.offset);
  const auto slope = columns.own(measured.slope);
  const auto write = [&](std::int64_t at, const auto& gradients, const auto& values) {
    store_each<N>(dx + at, [&](int i) {
      const Wide<T> gradient = norm.masked(gradients[i], values[i], i, relu);
      return math::norm_input_gradient(gradient, values[i], norm.mean[i], norm.scale[i], offset[i], slope[i]);
    });
  };
  columns.for_each_row(rows.real(), write, dy, x);
  zero_padding(columns, rows, dx);
}

template <class T>
NormParameters<T> saved_parameters(const Operands& operands, std::int64_t channels) {
  const T* saved = operands.in<T>(Op::kSaved);
  return {saved, saved + channels, operands.in<T>(Op::kWeight), operands.in<T>(Op::kBias)};
}

template <class T, int N>
KernelPointer in_packs(const ops::BatchNormGradientSums& op, const KernelRequest& request) {
  const Rows all_rows = rows_of(request.input(Op::kX).shape);
  const std::int64_t channels = request.input(Op::kX).shape[1];
  const ColumnReduction<2, N> reduce(request, all_rows.all, channels);
  const auto run = [=, relu = op.relu](const Operands& operands) {
    const FinishGradientSums<Wide<T>> finish{all_rows.under(operands.in<ops::StepControl>(Op::kControl)),
                                             {},
                                             operands.out<ChannelSums>(0),
                                             operands.out<ChannelSums>(1)};
    reduce(operands.workspace, measure_gradient<T, N, false>, finish, saved_parameters<Wide<T>>(operands, channels),
           relu, nullptr, operands.in<T>(Op::kDy), operands.in<T>(Op::kX), nullptr);
  };
  return make_kernel(run, reduce.workspace_bytes());
}

template <class T, int N>
KernelPointer in_packs(const ops::BatchNormGradient& op, const KernelRequest& request) {
  using W = Wide<T>;
  const Rows all_rows = rows_of(request.input(Op::kX).shape);
  const Columns<N> columns(request.input(Op::kX).shape[1]);
  const ColumnReduction<2, N> reduce(request, all_rows.all, columns.channels);
  const Launch per_channel = launch_for(request, columns.channels);
  const std::bitset<8> adds = request.node.accumulates;
  const auto run = [=, relu = op.relu, launch = columns.launch(request, all_rows.all)](const Operands& operands) {
    const Rows rows = all_rows.under(operands.in<ops::StepControl>(Op::kControl));
    const T* dy = operands.in<T>(Op::kDy);
    const T* x = operands.in<T>(Op::kX);
    const auto parameters = saved_parameters<W>(operands, columns.channels);
    W* offset = reinterpret_cast<W*>(operands.workspace + reduce.workspace_bytes());
    const StoreGradients<W> use{
        parameters.spread, operands.out<W>(1), operands.out<W>(2), adds[1], adds[2], offset, offset + columns.channels};
    if (const auto* own = operands.in<ChannelSums>(Op::kOwnSums)) {
      per_channel(use_gradient_sums<W>, columns.channels, own, operands.in<ChannelSums>(Op::kAllSums), use);
    } else if (const T* y = operands.in<T>(Op::kY)) {
      T* masked = operands.out<T>(ops::BatchNormGradient::kResidualGradient);
      reduce(operands.workspace, measure_gradient<T, N, true>, FinishGradientSums<W>{rows, use}, parameters, relu,
             masked, dy, x, y);
      dy = masked;
    } else {
      reduce(operands.workspace, measure_gradient<T, N, false>, FinishGradientSums<W>{rows, use}, parameters, relu,
             nullptr, dy, x, nullptr);
    }
    if (T* dx = operands.out<T>(0)) launch(propagate<T, N>, columns, rows, use, parameters, relu, dy, x, dx);
  };
  return make_kernel(run, reduce.workspace_bytes() + 2 * sizeof(W) * columns.channels);
}

template <class T, class OpType>
KernelPointer prepare(const OpType& op, const KernelRequest& request) {
  return with_pack_width<T>(request.input(0).shape[1], [&]<int N>(Width<N>) { return in_packs<T, N>(op, request); });
}

}  // namespace

void add_batch_norm_gradient_kernels(KernelTable& table) {
  table.add<ops::BatchNormGradientSums>(prepare<float>, prepare<double>, prepare<BFloat16>, prepare<Float16>);
  table.add<ops::BatchNormGradient>(prepare<float>, prepare<double>, prepare<BFloat16>, prepare<Float16>);
}

}  // namespace tutti::cuda
