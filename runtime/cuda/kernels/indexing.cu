#include <limits>

#include "runtime/cuda/kernels/any_dtype.cuh"
#include "runtime/cuda/kernels/id_sort.h"
#include "runtime/cuda/kernels/kernels.h"
#include "runtime/math/divisor.h"
#include "runtime/math/indexing.h"
#include "runtime/ops/indexing.h"

namespace tutti::cuda {
namespace {

using math::Combine;
using math::Divisor;
using math::is_within;
using ops::IndexedSizes;

// The places of a row-major [outer, rows, inner].
struct Places {
  std::int64_t count;
  Divisor rows, inner;

  Places(std::int64_t outer, std::int64_t rows, std::int64_t inner)
      : count(outer * rows * inner), rows(rows), inner(inner) {}

  // body(place, slice, row, column)
  template <class Body>
  __device__ __forceinline__ void for_each(Body body) const {
    for (std::int64_t place = thread_in_grid(); place < count; place += threads_in_grid()) {
      const math::Division in_row = inner.divide(place);
      const math::Division in_slice = rows.divide(in_row.quotient);
      body(place, in_slice.quotient, in_slice.remainder, in_row.remainder);
    }
  }
};

// A thread that goes through one piece of a long list, and through the totals of the others, has least to do with this.
std::int64_t piece_length(std::int64_t count) {
  return std::max<std::int64_t>(32, static_cast<std::int64_t>(std::sqrt(static_cast<double>(count))));
}

// The length of the leading part of [0, count) for which `holds`, by bisection.
template <class Holds>
__device__ std::int64_t count_while(std::int64_t count, Holds holds) {
  std::int64_t low = 0;
  while (low < count) {
    const std::int64_t middle = (low + count) / 2;
    if (holds(middle)) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

template <class Word>
__global__ void gather_words(const Word* x, const std::int32_t* index, Word* y, IndexedSizes size, Places places,
                             Word spoiled) {
  places.for_each([&](std::int64_t place, std::int64_t slice, std::int64_t row, std::int64_t column) {
    const std::int32_t at =
        index[slice * size.index_stride + (size.index_inner == 1 ? row : row * size.inner + column)];
    Word word = spoiled;
    if (is_within(at, size.length)) word = x[(slice * size.length + at) * size.inner + column];
    y[place] = word;
  });
}

template <class Word, class T>
KernelPointer gather_in(const KernelRequest& request, IndexedSizes size) {
  constexpr int kValues = sizeof(Word) / sizeof(T);
  Pack<T, kValues> spoiled;
  spoiled.fill(T(math::spoiled<Wide<T>>()));
  size.inner /= kValues;
  const Places places(size.outer, size.count, size.inner);
  return make_kernel([=, launch = launch_for(request, places.count)](const Operands& operands) {
    launch(gather_words<Word>, operands.in<Word>(0), operands.in<std::int32_t>(1), operands.out<Word>(0), size, places,
           math::same_bits<Word>(spoiled));
  });
}

// The table offers a node of integers to the factory for fp32.
template <class T, class Word>
KernelPointer gather(const ops::Gather& op, const KernelRequest& request) {
  if constexpr (std::is_same_v<T, float>) {
    if (request.input(0).dtype == DType::i32) return gather<std::int32_t, Word>(op, request);
  }
  const IndexedSizes size(request.input(0).shape, request.input(1).shape);
  const bool has_packs = size.index_inner == 1 && size.inner % kPackSize<T> == 0;
  return has_packs ? gather_in<uint4, T>(request, size) : gather_in<Word, T>(request, size);
}

// A scatter sorts its index by a key for each destination, and each value of y then goes through the run of its key. So
// nothing is atomic. A long run takes the totals of the whole pieces within it.
struct ScatterList {
  IndexedSizes size;
  Combine combine;
  DType dtype;
  std::int64_t piece;
  const std::int32_t* keys = nullptr;    // sorted
  const std::int32_t* places = nullptr;  // in the index
  const std::byte* values = nullptr;

  // Row -1 stands for all that are out of range.
  [[nodiscard]] __device__ std::int64_t key(std::int64_t slice, std::int64_t row, std::int64_t column) const {
    const std::int64_t lane =
        (size.index_stride == 0 ? 0 : slice) * size.index_inner + (size.index_inner == 1 ? 0 : column);
    return lane * (size.length + 1) + row + 1;
  }

  // An entry of the index serves several slices or columns if it is broadcast. Else `slice` or `column` is 0.
  template <class T>
  __device__ T joined(T total, Range entries, std::int64_t slice, std::int64_t column) const {
    const std::int64_t start = slice * size.count * size.inner + column;
    const std::int64_t step = size.index_inner == 1 ? size.inner : 1;
    for (std::int64_t i = entries.begin; i < entries.end; ++i) {
      total = math::combined(combine, total, load_any<T>(values, dtype, start + places[i] * step));
    }
    return total;
  }
};

__global__ void make_keys(const std::int32_t* index, std::int32_t* keys, ScatterList list, Places entries) {
  entries.for_each([&](std::int64_t place, std::int64_t slice, std::int64_t /*row*/, std::int64_t column) {
    const std::int32_t row = is_within(index[place], list.size.length) ? index[place] : -1;
    keys[place] = static_cast<std::int32_t>(list.key(slice, row, column));
  });
}

__global__ void find_runs(const std::int32_t* keys, std::int64_t count, std::int32_t* starts, std::int64_t last_key) {
  for (std::int64_t key = thread_in_grid(); key <= last_key; key += threads_in_grid()) {
    starts[key] = static_cast<std::int32_t>(count_while(count, [&](std::int64_t i) { return keys[i] < key; }));
  }
}

template <class T>
__global__ void join_pieces(ScatterList list, Places pieces, T* totals) {
  pieces.for_each([&](std::int64_t place, std::int64_t slice, std::int64_t piece, std::int64_t column) {
    const Range entries{piece * list.piece, (piece + 1) * list.piece};
    if (list.keys[entries.begin] != list.keys[entries.end - 1]) return;
    totals[place] = list.joined(math::identity_of<T>(list.combine), entries, slice, column);
  });
}

template <class T>
__global__ void join_runs(ScatterList list, const std::int32_t* starts, Places pieces, const T* totals, std::byte* y,
                          Places places, bool accumulate) {
  places.for_each([&](std::int64_t place, std::int64_t own_slice, std::int64_t row, std::int64_t own_column) {
    const std::int64_t key = list.key(own_slice, row, own_column);
    const std::int64_t slice = list.size.index_stride == 0 ? own_slice : 0;
    const std::int64_t column = list.size.index_inner == 1 ? own_column : 0;
    Range run{starts[key], starts[key + 1]};
    const bool is_spoiled = row == 0 && starts[key - 1] < run.begin;
    if (accumulate && run.size() == 0 && !is_spoiled) return;
    T total = accumulate ? load_any<T>(y, list.dtype, place) : math::identity_of<T>(list.combine);
    if (run.size() >= list.piece) {
      std::int64_t piece = ceil_div(run.begin, list.piece);
      total = list.joined(total, {run.begin, piece * list.piece}, slice, column);
      for (; (piece + 1) * list.piece <= run.end; ++piece) {
        const std::int64_t at = (slice * pieces.rows.value() + piece) * pieces.inner.value() + column;
        total = math::combined(list.combine, total, totals[at]);
      }
      run.begin = piece * list.piece;
    }
    store_any(y, list.dtype, place, is_spoiled ? math::spoiled<T>() : list.joined(total, run, slice, column));
  });
}

template <class T>
KernelPointer scatter(const ops::Scatter& op, const KernelRequest& request) {
  if constexpr (std::is_same_v<T, float>) {
    if (request.input(0).dtype == DType::i32) return scatter<std::int32_t>(op, request);
  }
  const Shape& index = request.input(1).shape;
  const IndexedSizes size(request.output(0).shape, index);
  const Places entries(index[0], index[1], index[2]);
  const std::int64_t key_count = index[0] * index[2] * (size.length + 1);
  if (std::max(entries.count, key_count) > std::numeric_limits<std::int32_t>::max()) return nullptr;
  const ScatterList unsorted{size, op.combine, request.input(0).dtype, piece_length(size.count)};
  const Places pieces(size.outer / index[0], entries.count / unsorted.piece, size.inner / index[2]);
  const Places places(size.outer, size.length, size.inner);

  const IdSort sort(request, entries.count, key_count);
  const std::size_t starts_at = sort.workspace_bytes();  // the unsorted keys lie there first
  const std::size_t totals_at =
      starts_at + round_up(std::max(entries.count, key_count + 1) * sizeof(std::int32_t), kAlignment);
  const std::array launches{launch_for(request, entries.count), launch_for(request, key_count + 1),
                            launch_for(request, pieces.count), launch_for(request, places.count)};
  const auto run = [=, accumulate = request.node.accumulates[0]](const Operands& operands) {
    auto* starts = reinterpret_cast<std::int32_t*>(operands.workspace + starts_at);
    auto* totals = reinterpret_cast<T*>(operands.workspace + totals_at);
    launches[0](make_keys, operands.in<std::int32_t>(1), starts, unsorted, entries);
    const IdSort::Sorted sorted = sort.sort(starts, operands.workspace);
    ScatterList list = unsorted;
    list.keys = sorted.ids;
    list.places = sorted.places;
    list.values = operands.inputs[0];
    launches[1](find_runs, list.keys, entries.count, starts, key_count);
    if (size.count >= list.piece) launches[2](join_pieces<T>, list, pieces, totals);
    launches[3](join_runs<T>, list, starts, pieces, totals, operands.outputs[0], places, accumulate);
  };
  return make_kernel(run, totals_at + pieces.count * sizeof(T));
}

struct Scan {
  DType dtype;
  std::int64_t length, piece;
  bool from_end;
};

// Without y, it leaves each piece's total. With y, it starts from the totals of the pieces before.
__global__ void scan_pieces(const std::byte* x, double* totals, std::byte* y, Scan scan, Places pieces) {
  const std::int64_t inner = pieces.inner.value();
  pieces.for_each([&](std::int64_t place, std::int64_t slice, std::int64_t piece, std::int64_t column) {
    double sum = 0;
    for (std::int64_t before = piece; y != nullptr && before > 0; --before) sum += totals[place - before * inner];
    const std::int64_t end = std::min((piece + 1) * scan.piece, std::int64_t{scan.length});
    for (std::int64_t step = piece * scan.piece; step < end; ++step) {
      const std::int64_t at = (slice * scan.length + (scan.from_end ? scan.length - 1 - step : step)) * inner + column;
      sum += load_any<double>(x, scan.dtype, at);
      if (y != nullptr)
        store_any(y, scan.dtype, at, scan.dtype == DType::i32 ? math::narrowed_sum<std::int32_t>(sum) : sum);
    }
    if (y == nullptr) totals[place] = sum;
  });
}

KernelPointer cumulative_sum(const ops::CumulativeSum& op, const KernelRequest& request) {
  const Shape& shape = request.input(0).shape;
  const bool fills_gpu = shape[0] * shape[2] >= std::int64_t{request.multiprocessors} * kBlockSize;
  const Scan scan{request.input(0).dtype, shape[1], fills_gpu ? shape[1] : piece_length(shape[1]), op.from_end};
  const Places pieces(shape[0], ceil_div(scan.length, scan.piece), shape[2]);
  const bool has_totals = scan.piece < scan.length;
  const auto run = [=, launch = launch_for(request, pieces.count)](const Operands& operands) {
    auto* totals = reinterpret_cast<double*>(operands.workspace);
    if (has_totals) launch(scan_pieces, operands.inputs[0], totals, nullptr, scan, pieces);
    launch(scan_pieces, operands.inputs[0], totals, operands.outputs[0], scan, pieces);
  };
  return make_kernel(run, has_totals ? pieces.count * sizeof(double) : 0);
}

constexpr std::int64_t kRunsPerMerge = 8;

// Merges neighbouring sorted runs of `run` entries: each entry counts those that come before it. At first there is no
// `order`, and each value is a run.
__global__ void merge_runs(const std::byte* x, DType dtype, bool descending, const std::int32_t* order,
                           std::int32_t* merged, Places places, Divisor run) {
  const std::int64_t length = places.rows.value();
  places.for_each([&](std::int64_t place, std::int64_t /*slice*/, std::int64_t own, std::int64_t /*column*/) {
    const std::int64_t row = place - own;
    const auto index_at = [&](std::int64_t i) {
      return order == nullptr ? static_cast<std::int32_t>(i) : order[row + i];
    };
    const auto key_at = [&](std::int64_t i) {
      return math::sort_key(load_any<double>(x, dtype, row + index_at(i)), descending);
    };
    const std::uint64_t key = key_at(own);
    const math::Division in_run = run.divide(own);
    const std::int64_t first = in_run.quotient / kRunsPerMerge * kRunsPerMerge * run.value();
    const std::int64_t end = std::min(first + kRunsPerMerge * run.value(), length);
    std::int64_t before = first + in_run.remainder;
    for (std::int64_t start = first; start < end; start += run.value()) {
      if (start == own - in_run.remainder) continue;
      before += count_while(std::min(run.value(), end - start), [&](std::int64_t i) {
        const std::uint64_t other = key_at(start + i);
        return other < key || (other == key && start < own);
      });
    }
    merged[row + before] = index_at(own);
  });
}

KernelPointer argsort(const ops::ArgSort& op, const KernelRequest& request) {
  const TensorType& x = request.input(0);
  const Places places(x.shape[0], x.shape[1], 1);
  std::vector<Divisor> runs{Divisor(1)};
  while (runs.back().value() * kRunsPerMerge < x.shape[1]) runs.emplace_back(runs.back().value() * kRunsPerMerge);
  const auto run = [places, runs, dtype = x.dtype, descending = op.descending,
                    launch = launch_for(request, places.count)](const Operands& operands) {
    const std::int32_t* order = nullptr;
    for (std::size_t i = 0; i < runs.size(); ++i) {
      // The two lists take turns, so that the last is y.
      auto* merged =
          reinterpret_cast<std::int32_t*>((runs.size() - i) % 2 == 1 ? operands.outputs[0] : operands.workspace);
      launch(merge_runs, operands.inputs[0], dtype, descending, order, merged, places, runs[i]);
      order = merged;
    }
  };
  return make_kernel(run, request.output(0).bytes());
}

}  // namespace

void add_indexing_kernels(KernelTable& table) {
  table.add<ops::Gather>(gather<float, std::uint32_t>, gather<double, std::uint64_t>, gather<BFloat16, std::uint16_t>,
                         gather<Float16, std::uint16_t>);
  table.add<ops::Scatter>(scatter<float>, scatter<double>, scatter<float>, scatter<float>);
  table.add<ops::CumulativeSum>(cumulative_sum, cumulative_sum, cumulative_sum, cumulative_sum);
  table.add<ops::ArgSort>(argsort, argsort, argsort, argsort);
}

}  // namespace tutti::cuda
