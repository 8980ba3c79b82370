#include <tuple>

#include "runtime/cuda/kernels/bytes.cuh"
#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/kernels/row_sums.cuh"
#include "runtime/math/row_rule.h"
#include "runtime/ops/control.h"

namespace tutti::cuda {
namespace {

using ops::kNoRow;
using ops::StepControl;

// Times the replica's weight if there is a control.
template <class T, int N>
__global__ void gather_rows(const T* table, const std::int32_t* ids, const StepControl* control, T* y,
                            RowPacks<N> packs) {
  const T weight = control == nullptr ? 1 : T(control->replica_weight);
  packs.for_each([&](std::int64_t i, std::int64_t column) {
    const auto row = ids[i] == kNoRow ? Pack<T, N>{} : load<N>(table + ids[i] * packs.width + column);
    store_each<N>(y + i * packs.width + column, [&](int j) { return weight * row[j]; });
  });
}

template <class T, int N>
__global__ void put_rows(const T* packed, const std::int32_t* ids, T* table, RowPacks<N> packs) {
  packs.for_each([&](std::int64_t i, std::int64_t column) {
    if (ids[i] != kNoRow) store<N>(table + ids[i] * packs.width + column, load<N>(packed + i * packs.width + column));
  });
}

__global__ void keep_real_ids(const std::int32_t* ids, const std::int32_t* mask, const StepControl* control,
                              std::int32_t* touched, RowPacks<1> steps, std::int64_t padding_id) {
  steps.for_each([&](std::int64_t sample, std::int64_t step) {
    const std::int64_t i = sample * steps.width + step;
    touched[i] = sample < control->samples && ids[i] != padding_id && is_real(mask, i) ? ids[i] : kNoRow;
  });
}

template <class T, int N>
__global__ void share_among_steps(const T* dy, const std::int32_t* mask, T* values, RowPacks<N> packs,
                                  std::int64_t steps) {
  packs.for_each([&](std::int64_t sample, std::int64_t column) {
    const T weight = step_weight<T>(mask, sample, steps);
    const auto gradient = load<N>(dy + sample * packs.width + column);
    store_each<N>(values + sample * packs.width + column, [&](int j) { return weight * gradient[j]; });
  });
}

template <class T>
struct AddToRow {
  T* table;
  std::int64_t width;

  template <int N>
  __device__ void operator()(std::int64_t id, std::int64_t column, const Pack<T, std::size_t{N}>& sum, Width<N>) const {
    store_or_add<N>(table + id * width + column, sum, true);
  }
};

// Once, since it takes powers in fp64.
template <class T>
__global__ void work_out_rule(math::RowRule<T>* rule, math::OptimizerSettings settings, const StepControl* control,
                              const ops::LossTotals* totals, double gradient_divisor, double rate_scale) {
  if (threadIdx.x > 0) return;
  *rule = {math::with_momentum(settings, control->momentum), control->learning_rate * rate_scale,
           control->optimizer_step, gradient_divisor / totals->weight};
}

template <class T>
struct StepRow {
  const math::RowRule<T>* shared_rule;
  const ops::LossTotals* totals;
  T *table, *moments;
  std::int64_t width;

  template <int N>
  __device__ void operator()(std::int64_t id, std::int64_t column, const Pack<T, std::size_t{N}>& sum, Width<N>) const {
    if (totals->weight == 0) return;
    const math::RowRule<T> rule = *shared_rule;
    auto weight = load<N>(table + id * width + column);
    if (moments == nullptr) {
      unrolled<N>([&](int j) { rule(weight[j], sum[j]); });
    } else {
      T* own = moments + 2 * id * width + column;
      auto mean = load<N>(own);
      auto square = load<N>(own + width);
      unrolled<N>([&](int j) { rule(weight[j], sum[j], mean[j], square[j]); });
      store<N>(own, mean);
      store<N>(own + width, square);
    }
    store<N>(table + id * width + column, weight);
  }
};

// In words, whatever the dtype.
__global__ void write_step(const std::int32_t* x, const StepControl* control, std::int32_t* history, std::int64_t count,
                           std::int64_t cleared) {
  const std::int64_t step = control->period_step;
  for (std::int64_t i = thread_in_grid(); i < count; i += threads_in_grid()) history[step * count + i] = x[i];
  for (std::int64_t i = count + thread_in_grid(); step == 0 && i < cleared; i += threads_in_grid()) history[i] = kNoRow;
}

__global__ void pad_ids(const std::int32_t* found, const std::int32_t* found_count, std::int32_t* ids,
                        std::int32_t* count, std::int64_t room) {
  const std::int32_t real = *found_count - (found[*found_count - 1] == kNoRow ? 1 : 0);
  for (std::int64_t i = thread_in_grid(); i < room; i += threads_in_grid()) ids[i] = i < real ? found[i] : kNoRow;
  if (thread_in_grid() == 0) *count = real;
}

// run(launch, packs, operands), for a matrix of `rows` that has the values of `type`.
template <class T, class Run>
KernelPointer over_rows(const KernelRequest& request, const TensorType& type, std::int64_t rows, Run run) {
  return with_pack_width<T>(type.count() / rows, [&]<int N>(Width<N>) {
    const RowPacks<N> packs(rows, type.count() / rows);
    return make_kernel(
        [=, launch = launch_for(request, packs.count())](const Operands& operands) { run(launch, packs, operands); });
  });
}

template <class T>
KernelPointer embedding(const ops::Embedding& op, const KernelRequest& request) {
  using Op = ops::Embedding;
  if (op.lookup.mean) {
    return mean_of_rows_kernel<T>(request, request.input(Op::kIds).shape[1], [](const Operands& operands) {
      return std::tuple(operands.in<T>(Op::kTable), operands.in<std::int32_t>(Op::kIds),
                        operands.in<std::int32_t>(Op::kMask));
    });
  }
  return over_rows<T>(request, request.output(0), request.input(Op::kIds).count(),
                      []<int N>(const Launch& launch, const RowPacks<N>& packs, const Operands& operands) {
                        launch(gather_rows<T, N>, operands.in<T>(Op::kTable), operands.in<std::int32_t>(Op::kIds),
                               nullptr, operands.out<T>(0), packs);
                      });
}

template <class T>
KernelPointer touched_rows(const ops::TouchedRows& op, const KernelRequest& request) {
  using Op = ops::TouchedRows;
  const TensorType& ids = request.input(Op::kIds);
  const RowPacks<1> steps(ids.shape[0], ids.count() / ids.shape[0]);
  return over_rows<T>(request, request.input(Op::kDy), steps.rows,
                      [steps, lookup = op.lookup, over_ids = launch_for(request, ids.count())]<int N>(
                          const Launch& launch, const RowPacks<N>& packs, const Operands& operands) {
                        const auto* mask = operands.in<std::int32_t>(Op::kMask);
                        over_ids(keep_real_ids, operands.in<std::int32_t>(Op::kIds), mask,
                                 operands.in<StepControl>(Op::kControl), operands.out<std::int32_t>(1), steps,
                                 lookup.padding_id);
                        if (!lookup.mean && operands.outputs[0] == operands.inputs[Op::kDy]) return;
                        launch(share_among_steps<T, N>, operands.in<T>(Op::kDy), mask, operands.out<T>(0), packs,
                               lookup.mean ? steps.width : 1);
                      });
}

template <class T>
KernelPointer scatter_rows(const ops::ScatterRows& /*op*/, const KernelRequest& request) {
  const auto bytes = static_cast<std::int64_t>(request.output(0).bytes());
  const std::int64_t width = request.output(0).shape[1];
  return with_pack_width<T>(width, [&]<int N>(Width<N>) {
    const RowSums<T, N> sums(request);
    return make_kernel(
        [=, adds = request.node.accumulates[0],
         launch = launch_for_packs<std::byte>(request, bytes)](const Operands& operands) {
          if (!adds) launch(copy_bytes, nullptr, operands.outputs[0], bytes);
          sums(operands, AddToRow<T>{operands.out<T>(0), width});
        },
        sums.workspace_bytes());
  });
}

template <class T>
KernelPointer update_rows(const ops::UpdateRows& op, const KernelRequest& request) {
  using Op = ops::UpdateRows;
  if (op.parts != 1) return nullptr;
  const std::int64_t width = request.output(0).shape[1];
  return with_pack_width<T>(width, [&]<int N>(Width<N>) {
    const RowSums<T, N> sums(request);
    return make_kernel(
        [=, once = launch_for(request, 1)](const Operands& operands) {
          auto* rule = reinterpret_cast<math::RowRule<T>*>(operands.workspace + sums.workspace_bytes());
          const auto* totals = operands.in<ops::LossTotals>(Op::kTotals);
          once(work_out_rule<T>, rule, op.settings, operands.in<StepControl>(Op::kControl), totals, op.gradient_divisor,
               op.rate_scale);
          sums(operands, StepRow<T>{rule, totals, operands.out<T>(0), operands.out<T>(1), width});
        },
        sums.workspace_bytes() + sizeof(math::RowRule<T>));
  });
}

KernelPointer keep_step(const ops::KeepStep& /*op*/, const KernelRequest& request) {
  const auto count = static_cast<std::int64_t>(request.input(0).bytes() / sizeof(std::int32_t));
  const std::int64_t cleared = request.input(0).dtype == DType::i32 ? request.output(0).count() : 0;
  return make_kernel([=, launch = launch_for(request, count)](const Operands& operands) {
    launch(write_step, operands.in<std::int32_t>(0), operands.in<StepControl>(1), operands.out<std::int32_t>(0), count,
           cleared);
  });
}

KernelPointer distinct_ids(const ops::DistinctIds& op, const KernelRequest& request) {
  const IdSort sort(request, request.input(0).count(), op.rows);
  const std::int64_t room = request.output(0).count();
  return make_kernel(
      [=, launch = launch_for(request, room)](const Operands& operands) {
        auto* count = reinterpret_cast<std::int32_t*>(operands.workspace + sort.workspace_bytes());
        const std::int32_t* found = sort.distinct(operands.in<std::int32_t>(0), count, operands.workspace);
        launch(pad_ids, found, count, operands.out<std::int32_t>(0), operands.out<std::int32_t>(1), room);
      },
      sort.workspace_bytes() + sizeof(std::int32_t));
}

template <class T>
KernelPointer pack_rows(const ops::PackRows& /*op*/, const KernelRequest& request) {
  return over_rows<T>(request, request.output(0), request.input(1).count(),
                      []<int N>(const Launch& launch, const RowPacks<N>& packs, const Operands& operands) {
                        launch(gather_rows<T, N>, operands.in<T>(0), operands.in<std::int32_t>(1),
                               operands.in<StepControl>(2), operands.out<T>(0), packs);
                      });
}

template <class T>
KernelPointer unpack_rows(const ops::UnpackRows& /*op*/, const KernelRequest& request) {
  return over_rows<T>(request, request.input(0), request.input(1).count(),
                      []<int N>(const Launch& launch, const RowPacks<N>& packs, const Operands& operands) {
                        launch(put_rows<T, N>, operands.in<T>(0), operands.in<std::int32_t>(1), operands.out<T>(0),
                               packs);
                      });
}

}  // namespace

void add_embedding_kernels(KernelTable& table) {
  table.add<ops::Embedding>(embedding<float>, embedding<double>);
  table.add<ops::TouchedRows>(touched_rows<float>, touched_rows<double>);
  table.add<ops::ScatterRows>(scatter_rows<float>, scatter_rows<double>);
  table.add<ops::UpdateRows>(update_rows<float>, update_rows<double>);
  table.add<ops::KeepStep>(keep_step, keep_step);
  table.add<ops::DistinctIds>(distinct_ids, distinct_ids);
  table.add<ops::PackRows>(pack_rows<float>, pack_rows<double>);
  table.add<ops::UnpackRows>(unpack_rows<float>, unpack_rows<double>);
}

}  // namespace tutti::cuda
