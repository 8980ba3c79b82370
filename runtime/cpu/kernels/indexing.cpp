#include "runtime/ops/indexing.h"

#include <utility>

#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/rows.h"
#include "runtime/cpu/threads.h"
#include "runtime/math/indexing.h"

namespace tutti::cpu {
namespace {

using math::Combine;
using math::is_within;
using ops::IndexedSizes;

constexpr std::int64_t kStripWidth = 64;

// The table offers a node of integers to the factory for fp32.
template <class T, class Make>
KernelPointer for_values(const KernelRequest& request, Make make) {
  if constexpr (std::is_same_v<T, float>) {
    if (request.input(0).dtype == DType::i32) return make(std::int32_t{});
  }
  return make(T{});
}

// body(slice, rows) for the rows of [slices, length] that `range` counts through.
template <class Body>
void for_each_slice(Range range, std::int64_t length, Body body) {
  for (std::int64_t slice = range.begin / length; slice * length < range.end; ++slice) {
    const std::int64_t start = slice * length;
    body(slice, Range{std::max<std::int64_t>(range.begin - start, 0), std::min(range.end - start, length)});
  }
}

// body(slice, columns), in parallel, for strips of [outer, rows, inner] that hold all rows.
template <class Body>
void for_each_strip(std::int64_t outer, std::int64_t rows, std::int64_t inner, Body body) {
  const std::int64_t strips = ceil_div(inner, kStripWidth);
  for_each_row(outer * strips, rows_per_thread(rows * std::min(inner, kStripWidth)), [=](std::int64_t task) {
    if (inner == 1) return body(task, Range{0, 1});  // as constants, so that the loops over columns vanish
    const std::int64_t first = task % strips * kStripWidth;
    body(task / strips, Range{first, std::min(first + kStripWidth, inner)});
  });
}

template <class T>
void gather_slice(const IndexedSizes size, const T* x, const std::int32_t* index, T* y, Range rows) {
  const std::int64_t inner = size.inner;
  const auto value_at = [=](std::int32_t at, std::int64_t step, std::int64_t column) {
    return is_within(at, size.length) ? x[at * step + column] : math::spoiled<T>();
  };
  if (inner == 1) return for_lanes(rows.begin, rows.end, [=](std::int64_t i) { y[i] = value_at(index[i], 1, 0); });
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    T* to = y + row * inner;
    if (size.index_inner > 1) {
      for_lanes(0, inner, [=](std::int64_t j) { to[j] = value_at(index[row * inner + j], inner, j); });
    } else if (is_within(index[row], size.length)) {
      const std::int32_t ahead = index[std::min(row + kRowsAhead, rows.end - 1)];
      if (is_within(ahead, size.length)) prefetch_row(x + ahead * inner, inner);
      for_lanes(0, inner, [to, from = x + index[row] * inner](std::int64_t j) { to[j] = from[j]; });
    } else {
      std::fill_n(to, inner, math::spoiled<T>());
    }
  }
}

template <class Float>
KernelPointer gather(const ops::Gather& /*op*/, const KernelRequest& request) {
  const IndexedSizes size(request.input(0).shape, request.input(1).shape);
  return for_values<Float>(request, [&]<class T>(T) {
    return make_kernel([size](const Operands& operands) {
      parallel_pieces(size.outer * size.count, rows_per_thread(size.inner), [&](Range range, int /*thread*/) {
        vectorized([size, range, &operands](auto) {
          for_each_slice(range, size.count, [&](std::int64_t slice, Range rows) {
            gather_slice(size, operands.in<T>(0) + slice * size.length * size.inner,
                         operands.in<std::int32_t>(1) + slice * size.index_stride,
                         operands.out<T>(0) + slice * size.count * size.inner, rows);
          });
        });
      });
    });
  });
}

// A thread owns a part of y and takes what goes there in its order, so the bits do not depend on the thread count.
template <class T>
class ScatterKernel : public Kernel {
 public:
  ScatterKernel(Combine combine, const KernelRequest& request)
      : size_(request.output(0).shape, request.input(1).shape),
        combine_(combine),
        accumulate_(request.node.accumulates[0]) {}

  void run(const Operands& operands) override {
    constexpr std::int64_t kLeastRow = 8;  // below it, skipping other threads' rows costs more than it saves
    const std::int64_t most_rows = std::max(size_.length, size_.count);
    if (size_.index_inner > 1 || size_.inner < kLeastRow) {
      return for_each_strip(size_.outer, most_rows, size_.inner,
                            [&](std::int64_t slice, Range columns) { fill_strip(slice_of(operands, slice), columns); });
    }
    const std::int64_t grain = rows_per_thread(most_rows / size_.length * size_.inner);
    parallel_ranges(size_.outer * size_.length, grain, [&](Range range, int /*part*/) {
      vectorized([&](auto) {
        for_each_slice(range, size_.length,
                       [&](std::int64_t slice, Range rows) { fill_rows(slice_of(operands, slice), rows); });
      });
    });
  }

 private:
  struct Slice {
    const T* values;
    const std::int32_t* index;
    T* y;
  };

  [[nodiscard]] Slice slice_of(const Operands& operands, std::int64_t slice) const {
    return {operands.in<T>(0) + slice * size_.count * size_.inner,
            operands.in<std::int32_t>(1) + slice * size_.index_stride,
            operands.out<T>(0) + slice * size_.length * size_.inner};
  }

  void fill_rows(Slice slice, Range rows) const {
    const IndexedSizes size = size_;
    const Combine combine = combine_;
    if (!accumulate_) {
      std::fill(slice.y + rows.begin * size.inner, slice.y + rows.end * size.inner, math::identity_of<T>(combine));
    }
    bool is_spoiled = false;
    for (std::int64_t i = 0; i < size.count; ++i) {
      const std::int32_t row = slice.index[i];
      is_spoiled = is_spoiled || !is_within(row, size.length);
      if (row < rows.begin || row >= rows.end) continue;
      const auto join = [to = slice.y + row * size.inner, from = slice.values + i * size.inner, size](Combine how) {
        for_lanes(0, size.inner, [=](std::int64_t j) { to[j] = math::combined(how, to[j], from[j]); });
      };
      // Each call has a constant, which keeps the choice out of its loop.
      combine == Combine::sum ? join(Combine::sum)
                              : (combine == Combine::max ? join(Combine::max) : join(Combine::min));
    }
    if (is_spoiled && rows.begin == 0) std::fill_n(slice.y, size.inner, math::spoiled<T>());
  }

  void fill_strip(Slice slice, Range columns) const {
    const IndexedSizes size = size_;
    const Combine combine = combine_;
    if (!accumulate_) {
      const T identity = math::identity_of<T>(combine);
      const bool is_whole = columns.size() == size.inner;
      for (std::int64_t row = 0; row < (is_whole ? 1 : size.length); ++row) {
        std::fill_n(slice.y + row * size.inner + columns.begin, is_whole ? size.length * size.inner : columns.size(),
                    identity);
      }
    }
    std::bitset<kStripWidth> is_spoiled;
    for (std::int64_t i = 0; i < size.count; ++i) {
      for (std::int64_t j = columns.begin; j < columns.end; ++j) {
        const std::int32_t row = slice.index[size.index_inner == 1 ? i : i * size.inner + j];
        if (is_within(row, size.length)) {
          T& y = slice.y[row * size.inner + j];
          y = math::combined(combine, y, slice.values[i * size.inner + j]);
        } else {
          is_spoiled[j - columns.begin] = true;
        }
      }
    }
    for (std::int64_t j = columns.begin; j < columns.end; ++j) {
      if (is_spoiled[j - columns.begin]) slice.y[j] = math::spoiled<T>();
    }
  }

  IndexedSizes size_;
  Combine combine_;
  bool accumulate_;
};

template <class Float>
KernelPointer scatter(const ops::Scatter& op, const KernelRequest& request) {
  return for_values<Float>(request,
                           [&]<class T>(T) { return std::make_unique<ScatterKernel<T>>(op.combine, request); });
}

template <class Float>
KernelPointer cumulative_sum(const ops::CumulativeSum& op, const KernelRequest& request) {
  const Shape& shape = request.input(0).shape;
  return for_values<Float>(request, [&]<class T>(T) {
    return make_kernel(
        [outer = shape[0], length = shape[1], inner = shape[2], from_end = op.from_end](const Operands& operands) {
          const T* x = operands.in<T>(0);
          T* y = operands.out<T>(0);
          for_each_strip(outer, length, inner, [=](std::int64_t slice, Range columns) {
            std::array<double, kStripWidth> sums;
            std::fill_n(sums.begin(), columns.size(), 0);
            for (std::int64_t step = 0; step < length; ++step) {
              const std::int64_t at = (slice * length + (from_end ? length - 1 - step : step)) * inner + columns.begin;
              for_lanes(0, columns.size(),
                        [&](std::int64_t j) { y[at + j] = math::narrowed_sum<T>(sums[j] += x[at + j]); });
            }
          });
        });
  });
}

// A value's place breaks ties, since std::stable_sort would allocate.
using SortEntry = std::pair<std::uint64_t, std::int32_t>;

template <class Float>
KernelPointer argsort(const ops::ArgSort& op, const KernelRequest& request) {
  const std::int64_t rows = request.input(0).shape[0];
  const std::int64_t length = request.input(0).shape[1];
  const std::int64_t grain = rows_per_thread(8 * length);
  const std::int64_t stride = spaced_apart<SortEntry>(length);
  return for_values<Float>(request, [&]<class T>(T) {
    const auto run = [=, descending = op.descending](const Operands& operands) {
      parallel_pieces(rows, grain, [&](Range range, int thread) {
        SortEntry* entries = reinterpret_cast<SortEntry*>(operands.workspace) + thread * stride;
        for (std::int64_t row = range.begin; row < range.end; ++row) {
          const T* x = operands.in<T>(0) + row * length;
          for (std::int32_t i = 0; i < length; ++i) entries[i] = {math::sort_key(x[i], descending), i};
          std::sort(entries, entries + length);
          std::transform(entries, entries + length, operands.out<std::int32_t>(0) + row * length,
                         [](const SortEntry& entry) { return entry.second; });
        }
      });
    };
    return make_kernel(run, static_cast<std::size_t>(parts_for(rows, grain) * stride) * sizeof(SortEntry));
  });
}

}  // namespace

void add_indexing_kernels(KernelTable& table) {
  table.add<ops::Gather>(gather<float>, gather<double>);
  table.add<ops::Scatter>(scatter<float>, scatter<double>);
  table.add<ops::CumulativeSum>(cumulative_sum<float>, cumulative_sum<double>);
  table.add<ops::ArgSort>(argsort<float>, argsort<double>);
}

}  // namespace tutti::cpu
