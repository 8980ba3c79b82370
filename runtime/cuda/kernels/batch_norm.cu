#include "runtime/cuda/kernels/batch_norm.cuh"
#include "runtime/cuda/kernels/kernels.h"

namespace tutti::cuda {
namespace {

template <class T>
struct StoreMoments {
  T* mean;
  T* inverse_deviation;
  T* running_mean;
  T* running_variance;
  double eps, momentum;

  __device__ void operator()(std::int64_t c, const math::ChannelMoments& moments) const {
    mean[c] = T(moments.mean);
    inverse_deviation[c] = T(math::inverse_deviation(moments.variance, eps));
    moments.blend_into(running_mean[c], running_variance[c], momentum);
  }
};

// Keeps the sums for the ranks to add up if there is a place for them, and else uses them at once.
template <class T>
struct FinishSums {
  Rows rows;
  const T* x;
  StoreMoments<Wide<T>> use;
  ChannelSums* kept = nullptr;

  __device__ void operator()(std::int64_t c, const Pack<double, 2>& sums) const {
    const double origin = rows.all > 0 ? Wide<T>(x[c]) : 0;
    if (kept == nullptr) return use(c, {rows.real().end, origin, sums[0], sums[1]});
    kept[c] = ChannelSums::about_zero(rows.real().end, origin, sums[0], sums[1]);
  }
};

template <class T>
__global__ void use_sums(std::int64_t channels, const ChannelSums* sums, StoreMoments<T> use) {
  for (std::int64_t c = thread_in_grid(); c < channels; c += threads_in_grid()) use(c, math::ChannelMoments(sums[c]));
}

template <class T, int N>
TUTTI_COLUMN_KERNEL void measure(Columns<N> columns, double* partials, FinishSums<T> finish) {
  const auto origin = finish.rows.all > 0 ? columns.own(finish.x) : Pack<Wide<T>, N>{};
  Pack<Pack<Wide<T>, N>, 2> sums{};
  const auto add = [&](std::int64_t /*at*/, const auto& values) {
    unrolled<N>([&](int i) {
      const Wide<T> distance = values[i] - origin[i];
      sums[0][i] += distance;
      sums[1][i] += distance * distance;
    });
  };
  columns.template for_each_row<Direction::backward>(finish.rows.real(), add, finish.x);
  reduce_columns<2, N, Wide<T>>(columns, sums, partials, finish);
}

template <class T, int N>
TUTTI_COLUMN_KERNEL void normalise(Columns<N> columns, Rows rows, NormParameters<Wide<T>> parameters, bool relu,
                                   const T* x, const T* residual, T* y) {
  const Norm<Wide<T>, N> norm(columns, parameters);
  const auto write = [&](std::int64_t at, const auto& values, const auto& shortcut) {
    store_each<N>(y + at, [&](int i) {
      const Wide<T> sum = norm(values[i], i) + shortcut[i];
      return relu ? math::Relu::value(sum) : sum;
    });
  };
  columns.for_each_row(rows.real(), write, x, residual);
  zero_padding(columns, rows, y);
}

template <class T, int N>
KernelPointer in_packs(const ops::BatchNormSums& /*op*/, const KernelRequest& request) {
  const Rows all_rows = rows_of(request.input(0).shape);
  const ColumnReduction<2, N> reduce(request, all_rows.all, request.input(0).shape[1]);
  const auto run = [=](const Operands& operands) {
    const Rows rows = all_rows.under(operands.in<ops::StepControl>(1));
    reduce(operands.workspace, measure<T, N>, FinishSums<T>{rows, operands.in<T>(0), {}, operands.out<ChannelSums>(0)});
  };
  return make_kernel(run, reduce.workspace_bytes());
}

template <class T, int N>
KernelPointer in_packs(const ops::BatchNorm& op, const KernelRequest& request) {
  using Op = ops::BatchNorm;
  using W = Wide<T>;
  const Rows all_rows = rows_of(request.input(Op::kX).shape);
  const Columns<N> columns(request.input(Op::kX).shape[1]);
  const ColumnReduction<2, N> reduce(request, all_rows.all, columns.channels);
  const Launch per_channel = launch_for(request, columns.channels);
  const auto run = [=, launch = columns.launch(request, all_rows.all)](const Operands& operands) {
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
      const StoreMoments<W> use{mean, spread, operands.out<W>(2), operands.out<W>(3), op.eps, op.momentum};
      if (const auto* sums = operands.in<ChannelSums>(Op::kSums)) {
        per_channel(use_sums<W>, columns.channels, sums, use);
      } else {
        reduce(operands.workspace, measure<T, N>, FinishSums<T>{rows, x, use});
      }
      parameters.mean = mean;
      parameters.spread = spread;
    }
    launch(normalise<T, N>, columns, rows, parameters, op.relu, x, operands.in<T>(Op::kResidual), operands.out<T>(0));
  };
  return make_kernel(run, op.training ? reduce.workspace_bytes() : 0);
}

template <class T, class OpType>
KernelPointer prepare(const OpType& op, const KernelRequest& request) {
  return with_pack_width<T>(request.input(0).shape[1], [&]<int N>(Width<N>) { return in_packs<T, N>(op, request); });
}

}  // namespace

void add_batch_norm_kernels(KernelTable& table) {
  table.add<ops::BatchNormSums>(prepare<float>, prepare<double>, prepare<BFloat16>, prepare<Float16>);
  table.add<ops::BatchNorm>(prepare<float>, prepare<double>, prepare<BFloat16>, prepare<Float16>);
  add_batch_norm_gradient_kernels(table);
}

}  // namespace tutti::cuda
