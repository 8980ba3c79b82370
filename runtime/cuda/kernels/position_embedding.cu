#include "runtime/cuda/kernels/columns.cuh"
#include "runtime/cuda/kernels/position_embedding.h"
#include "runtime/ops/position_embedding.h"

// The batch is a matrix with a row for each sample, and the used part of the table is its bias.
namespace tutti::cuda {
namespace {

template <class T, int N>
TUTTI_COLUMN_KERNEL void add_positions(Columns<N> columns, std::int64_t samples, const T* x, const Wide<T>* table,
                                       T* y) {
  const auto positions = columns.own(table);
  const auto write = [&](std::int64_t at, const auto& values) {
    store_each<N>(y + at, [&](int i) { return values[i] + positions[i]; });
  };
  columns.for_each_row({0, samples}, write, x);
}

template <class T>
struct StoreGradient {
  T* table;
  bool accumulate;

  __device__ void operator()(std::int64_t index, const Pack<double, 1>& sum) const {
    store_or_add<1>(table + index, {static_cast<T>(sum[0])}, accumulate);
  }
};

template <class T, int N>
TUTTI_COLUMN_KERNEL void sum_samples(Columns<N> columns, double* partials, StoreGradient<Wide<T>> finish,
                                     std::int64_t samples, const T* dy) {
  Pack<Pack<Wide<T>, N>, 1> sums{};
  const auto add = [&](std::int64_t /*at*/, const auto& values) {
    unrolled<N>([&](int i) { sums[0][i] += values[i]; });
  };
  columns.for_each_row({0, samples}, add, dy);
  reduce_columns<1, N, Wide<T>>(columns, sums, partials, finish);
}

template <class T>
__global__ void clear(T* values, std::int64_t count) {
  for (std::int64_t i = thread_in_grid(); i < count; i += threads_in_grid()) values[i] = 0;
}

template <class T>
KernelPointer forward(const ops::PositionEmbedding& /*op*/, const KernelRequest& request) {
  const std::int64_t samples = request.input(0).shape[0];
  const std::int64_t used = request.input(0).count() / samples;
  return with_pack_width<T>(used, [&]<int N>(Width<N>) {
    const Columns<N> columns(used);
    return make_kernel([=, launch = columns.launch(request, samples)](const Operands& operands) {
      launch(add_positions<T, N>, columns, samples, operands.in<T>(0), operands.in<Wide<T>>(1), operands.out<T>(0));
    });
  });
}

template <class T>
KernelPointer gradient(const ops::PositionEmbeddingGradient& /*op*/, const KernelRequest& request) {
  const std::int64_t samples = request.input(0).shape[0];
  const std::int64_t used = request.input(0).count() / samples;
  const std::int64_t unused = request.output(0).count() - used;
  const bool accumulate = request.node.accumulates[0];
  const Launch over_unused = launch_for(request, unused);
  return with_pack_width<T>(used, [&]<int N>(Width<N>) {
    const ColumnReduction<1, N> reduce(request, samples, used);
    const auto run = [=](const Operands& operands) {
      auto* table = operands.out<Wide<T>>(0);
      reduce(operands.workspace, sum_samples<T, N>, StoreGradient<Wide<T>>{table, accumulate}, samples,
             operands.in<T>(0));
      if (unused > 0 && !accumulate) over_unused(clear<Wide<T>>, table + used, unused);
    };
    return make_kernel(run, reduce.workspace_bytes());
  });
}

}  // namespace

void add_position_embedding_kernels(KernelTable& table) {
  table.add<ops::PositionEmbedding>(forward<float>, forward<double>, forward<BFloat16>, forward<Float16>);
  table.add<ops::PositionEmbeddingGradient>(gradient<float>, gradient<double>, gradient<BFloat16>, gradient<Float16>);
}

}  // namespace tutti::cuda
