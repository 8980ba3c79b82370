#pragma once

#include <utility>

#include "runtime/cuda/kernels/id_sort.h"
#include "runtime/cuda/kernels/rows.cuh"
#include "runtime/ops/embedding.h"

// Adds up a table's gradient by id, with no atomics, and in parallel however few the distinct ids or narrow the rows.
//
// A thread takes a short piece of the sorted ids. The runs of equal ids inside it are complete. Its first and last may
// go on in other pieces, so their sums make up a shorter sorted list, which the next launch treats the same way.
namespace tutti::cuda {

inline constexpr std::int64_t kIdsPerPiece = 16;

template <class T>
struct SortedRows {
  std::int64_t count;
  const std::int32_t* ids;
  const std::int32_t* places;  // null if each id has its own row of the values
  math::Divisor sharers;
  const T* values;
};

// Two for each piece. Null in the last launch.
template <class T>
struct OpenRuns {
  std::int32_t* ids = nullptr;
  T* sums = nullptr;
};

template <class T, int N, class Use>
static __global__ void sum_runs(SortedRows<T> list, RowPacks<N> pieces, OpenRuns<T> open, Use use) {
  pieces.for_each([&](std::int64_t piece, std::int64_t column) {
    const std::int64_t begin = piece * kIdsPerPiece;
    const std::int64_t end = begin + kIdsPerPiece < list.count ? begin + kIdsPerPiece : list.count;
    std::int32_t id = list.ids[begin];
    Pack<T, N> sum{};
    const auto end_run = [&](bool is_open, std::int64_t slot) {
      if (is_open && open.ids != nullptr) {
        if (column == 0) open.ids[slot] = id;
        store<N>(open.sums + slot * pieces.width + column, sum);
      } else if (id != ops::kNoRow) {
        use(id, column, sum, Width<N>{});
      }
      sum = {};
    };

    bool is_first = true;
    for (std::int64_t at = begin; at < end; ++at) {
      if (const std::int32_t next = list.ids[at]; next != id) {
        end_run(is_first, 2 * piece);
        is_first = false;
        id = next;
      }
      if (id == ops::kNoRow) break;
      const std::int64_t row = list.places == nullptr ? at : list.sharers.divide(list.places[at]).quotient;
      const auto term = load<N>(list.values + row * pieces.width + column);
      unrolled<N>([&](int i) { sum[i] += term[i]; });
    }
    if (is_first && open.ids != nullptr) end_run(true, 2 * piece);  // a lone run fills both slots
    end_run(true, 2 * piece + 1);
  });
}

// For a node whose first two inputs are a table's gradient, and whose first output is the table.
template <class T, int N>
class RowSums {
 public:
  explicit RowSums(const KernelRequest& request)
      : sort_(request, request.input(1).count(), request.output(0).shape[0]), bytes_(sort_.workspace_bytes()) {
    const std::int64_t width = request.output(0).shape[1];
    std::int64_t count = request.input(1).count();
    sharers_ = math::Divisor(count / (request.input(0).count() / width));
    const auto reserve = [&](std::size_t bytes) { return std::exchange(bytes_, bytes_ + round_up(bytes, kAlignment)); };
    do {
      const RowPacks<N> pieces(ceil_div(count, kIdsPerPiece), width);
      const std::size_t ids = reserve(2 * pieces.rows * sizeof(std::int32_t));
      levels_.push_back(
          {count, pieces, launch_for(request, pieces.count()), ids, reserve(2 * pieces.rows * width * sizeof(T))});
      count = 2 * pieces.rows;
    } while (count > 2);
  }

  [[nodiscard]] std::size_t workspace_bytes() const { return bytes_; }

  // use(id, column, sums, Width<N>) runs once for each pack of each touched row.
  template <class Use>
  void operator()(const Operands& operands, const Use& use) const {
    const IdSort::Sorted sorted = sort_.sort(operands.in<std::int32_t>(1), operands.workspace);
    SortedRows<T> list{0, sorted.ids, sorted.places, sharers_, operands.in<T>(0)};
    for (const Level& level : levels_) {
      OpenRuns<T> open;
      if (level.pieces.rows > 1) {
        open = {reinterpret_cast<std::int32_t*>(operands.workspace + level.ids),
                reinterpret_cast<T*>(operands.workspace + level.sums)};
      }
      list.count = level.count;
      level.launch(sum_runs<T, N, Use>, list, level.pieces, open, use);
      list = {0, open.ids, nullptr, {}, open.sums};
    }
  }

 private:
  struct Level {
    std::int64_t count;
    RowPacks<N> pieces;
    Launch launch;
    std::size_t ids, sums;  // where its open runs lie in the workspace
  };

  IdSort sort_;
  std::size_t bytes_;
  math::Divisor sharers_;
  std::vector<Level> levels_;
};

}  // namespace tutti::cuda
