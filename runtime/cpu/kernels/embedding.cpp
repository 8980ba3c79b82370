#include "runtime/ops/embedding.h"

#include <cstring>

#include "runtime/cpu/id_groups.h"
#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/rows.h"
#include "runtime/cpu/threads.h"
#include "runtime/math/divisor.h"
#include "runtime/math/row_rule.h"
#include "runtime/ops/control.h"

namespace tutti::cpu {
namespace {

using ops::kNoRow;

template <class T>
KernelPointer embedding(const ops::Embedding& op, const KernelRequest& request) {
  using Op = ops::Embedding;
  const std::int64_t count = request.input(Op::kIds).count();
  const std::int64_t samples = request.input(Op::kIds).shape[0];
  const std::int64_t width = request.input(Op::kTable).shape[1];
  return make_kernel([=, steps = count / samples, mean = op.lookup.mean](const Operands& operands) {
    const auto row_at = [=, ids = operands.in<std::int32_t>(Op::kIds),
                         table = operands.in<T>(Op::kTable)](std::int64_t i) {
      prefetch_row(table + ids[std::min(i + 2 * kRowsAhead, count - 1)] * width, width);
      return table + ids[i] * width;
    };
    T* y = operands.out<T>(0);
    if (mean) {
      for_each_row(samples, rows_per_thread(steps * width),
                   [=, mask = operands.in<std::int32_t>(Op::kMask)](std::int64_t n) {
                     mean_of_rows(y + n * width, width, mask, n, steps, row_at);
                   });
    } else {
      for_each_row(count, rows_per_thread(width), [=](std::int64_t i) {
        for_lanes(0, width, [=, row = row_at(i)](std::int64_t j) { y[i * width + j] = row[j]; });
      });
    }
  });
}

template <class T>
KernelPointer touched_rows(const ops::TouchedRows& op, const KernelRequest& request) {
  using Op = ops::TouchedRows;
  const std::int64_t samples = request.input(Op::kIds).shape[0];
  const std::int64_t steps = request.input(Op::kIds).count() / samples;
  const std::int64_t length = request.input(Op::kDy).count() / samples;
  return make_kernel([=, lookup = op.lookup](const Operands& operands) {
    const std::int64_t real = operands.in<ops::StepControl>(Op::kControl)->samples;
    const auto* ids = operands.in<std::int32_t>(Op::kIds);
    const auto* mask = operands.in<std::int32_t>(Op::kMask);
    const T* dy = operands.in<T>(Op::kDy);
    T* values = operands.out<T>(0);
    for_each_row(samples, rows_per_thread(steps + length),
                 [=, touched = operands.out<std::int32_t>(1)](std::int64_t n) {
                   for_lanes(n * steps, (n + 1) * steps, [=](std::int64_t i) {
                     touched[i] = n < real && ids[i] != lookup.padding_id && is_real(mask, i) ? ids[i] : kNoRow;
                   });
                   if (!lookup.mean && values == dy) return;
                   const T weight = lookup.mean ? step_weight<T>(mask, n, steps) : 1;
                   for_lanes(n * length, (n + 1) * length, [=](std::int64_t i) { values[i] = weight * dy[i]; });
                 });
  });
}

// Adds up the gradient of each row that a node's first two inputs touch.
template <class T>
class RowSums {
 public:
  explicit RowSums(const KernelRequest& request)
      : count_(request.input(1).count()),
        rows_(request.output(0).shape[0]),
        width_(request.output(0).shape[1]),
        sharers_(count_ / (request.input(0).count() / width_)) {}

  [[nodiscard]] std::int64_t width() const { return width_; }
  [[nodiscard]] std::size_t workspace_bytes() const {
    return thread_count() * sum_bytes() + IdGroups::workspace_bytes(count_, thread_count());
  }

  // use(id, sum [width]) for each row, in parallel, some time after expect(id).
  template <class Expect, class Use>
  void for_each(const Operands& operands, int rank, int ranks, Expect expect, Use use) const {
    // Each thread sorts its own ids. A row always goes to the same one, so a popular row stays in that core's cache.
    const int threads = parts_for(count_, rows_per_thread(width_));
    std::byte* lists = operands.workspace + thread_count() * sum_bytes();
    parallel_ranges(threads, 1, [&](Range /*own*/, int thread) {
      const IdGroups groups(std::span(operands.in<std::int32_t>(1), count_), rows_, lists,
                            {rank, ranks, thread, threads});
      const auto value_of = [groups, values = operands.in<T>(0), width = width_,
                             sharers = sharers_](std::int64_t entry) {
        return values + sharers.divide(groups.place(entry)).quotient * width;
      };
      T* sum = reinterpret_cast<T*>(operands.workspace + thread * sum_bytes());
      vectorized([=, width = width_](auto) {
        for (std::int64_t group = 0; group < groups.size(); ++group) {
          if (group + kRowsAhead < groups.size()) expect(groups.id(group + kRowsAhead));
          const Range entries = groups.entries(group);
          const T* total = value_of(entries.begin);
          for (std::int64_t entry = entries.begin + 1; entry < entries.end; ++entry, total = sum) {
            for_lanes(0, width, [=, term = value_of(entry)](std::int64_t j) { sum[j] = total[j] + term[j]; });
          }
          use(groups.id(group), total);
        }
      });
    });
  }

 private:
  [[nodiscard]] std::size_t sum_bytes() const { return spaced_apart<T>(width_) * sizeof(T); }

  std::int64_t count_, rows_, width_;
  math::Divisor sharers_;
};

template <class T>
KernelPointer scatter_rows(const ops::ScatterRows& /*op*/, const KernelRequest& request) {
  const RowSums<T> sums(request);
  const auto run = [sums, count = request.output(0).count(),
                    adds = request.node.accumulates[0]](const Operands& operands) {
    T* table = operands.out<T>(0);
    const std::int64_t width = sums.width();
    if (!adds) for_each_value(count, [=](std::int64_t i) { table[i] = 0; });
    sums.for_each(
        operands, 0, 1, [=](std::int64_t id) { prefetch_row(table + id * width, width); },
        [=](std::int64_t id, const T* sum) {
          for_lanes(0, width, [=](std::int64_t j) { table[id * width + j] += sum[j]; });
        });
  };
  return make_kernel(run, sums.workspace_bytes());
}

template <class T>
KernelPointer update_rows(const ops::UpdateRows& op, const KernelRequest& request) {
  const RowSums<T> sums(request);
  const auto run = [op, sums](const Operands& operands) {
    const auto& control = *operands.in<ops::StepControl>(ops::UpdateRows::kControl);
    const double weight = operands.in<ops::LossTotals>(ops::UpdateRows::kTotals)->weight;
    if (weight == 0) return;
    const math::RowRule<T> rule(math::with_momentum(op.settings, control.momentum),
                                control.learning_rate * op.rate_scale, control.optimizer_step,
                                op.gradient_divisor / weight);
    T* table = operands.out<T>(0);
    T* moments = operands.out<T>(1);
    const std::int64_t width = sums.width();
    const auto expect = [=](std::int64_t id) {
      prefetch_row(table + id * width, width);
      if (moments != nullptr) prefetch_row(moments + 2 * id * width, 2 * width);
    };
    sums.for_each(operands, op.part, op.parts, expect, [=](std::int64_t id, const T* sum) {
      T* row = table + id * width;
      if (moments == nullptr) return for_lanes(0, width, [=](std::int64_t j) { rule(row[j], sum[j]); });
      T* own = moments + 2 * id * width;
      for_lanes(0, width, [=](std::int64_t j) { rule(row[j], sum[j], own[j], own[width + j]); });
    });
  };
  return make_kernel(run, sums.workspace_bytes());
}

KernelPointer keep_step(const ops::KeepStep& /*op*/, const KernelRequest& request) {
  const std::int64_t cleared = request.input(0).dtype == DType::i32 ? request.output(0).count() : 0;
  return make_kernel([cleared, bytes = request.input(0).bytes()](const Operands& operands) {
    const std::int64_t step = operands.in<ops::StepControl>(1)->period_step;
    if (step == 0) std::fill_n(operands.out<std::int32_t>(0), cleared, kNoRow);
    std::memcpy(operands.outputs[0] + step * bytes, operands.inputs[0], bytes);
  });
}

KernelPointer distinct_ids(const ops::DistinctIds& op, const KernelRequest& request) {
  const std::int64_t count = request.input(0).count();
  const auto run = [count, rows = op.rows, room = request.output(0).count()](const Operands& operands) {
    const IdGroups groups(std::span(operands.in<std::int32_t>(0), count), rows, operands.workspace);
    auto* distinct = operands.out<std::int32_t>(0);
    for (std::int64_t i = 0; i < room; ++i) distinct[i] = i < groups.size() ? std::int32_t(groups.id(i)) : kNoRow;
    *operands.out<std::int32_t>(1) = static_cast<std::int32_t>(groups.size());
  };
  return make_kernel(run, IdGroups::workspace_bytes(count));
}

template <class T>
KernelPointer pack_rows(const ops::PackRows& /*op*/, const KernelRequest& request) {
  const std::int64_t count = request.input(1).count();
  return make_kernel([count, width = request.output(0).count() / count](const Operands& operands) {
    const auto weight = T(operands.in<ops::StepControl>(2)->replica_weight);
    const auto* ids = operands.in<std::int32_t>(1);
    for_each_row(
        count, rows_per_thread(width), [=, table = operands.in<T>(0), packed = operands.out<T>(0)](std::int64_t i) {
          T* row = packed + i * width;
          if (ids[i] == kNoRow) return std::fill(row, row + width, T(0));
          for_lanes(0, width, [=, from = table + ids[i] * width](std::int64_t j) { row[j] = weight * from[j]; });
        });
  });
}

template <class T>
KernelPointer unpack_rows(const ops::UnpackRows& /*op*/, const KernelRequest& request) {
  const std::int64_t count = request.input(1).count();
  return make_kernel([count, width = request.input(0).count() / count](const Operands& operands) {
    const auto* ids = operands.in<std::int32_t>(1);
    for_each_row(count, rows_per_thread(width),
                 [=, packed = operands.in<T>(0), table = operands.out<T>(0)](std::int64_t i) {
                   if (ids[i] != kNoRow) std::copy_n(packed + i * width, width, table + ids[i] * width);
                 });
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

}  // namespace tutti::cpu
