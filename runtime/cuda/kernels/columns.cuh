#pragma once

#include <bit>

#include "runtime/cuda/kernels/reduce.cuh"

// Work on a row-major [rows, channels] matrix. A thread stays with one pack of N columns, so that their constants and
// sums stay in registers. The grid's x axis runs across the columns, and its y axis shares out the rows.
namespace tutti::cuda {

// One wave of few blocks, whose threads each keep several loads in flight. All blocks then sweep the rows together.
inline constexpr int kColumnBlocksPerMultiprocessor = 2;
#define TUTTI_COLUMN_KERNEL __global__ __launch_bounds__(kBlockSize, kColumnBlocksPerMultiprocessor)

// The cache holds the end of what the last kernel touched, so a pass for sums runs backward from there, and leaves the
// start in the cache for the pass that follows it.
enum class Direction : std::uint8_t { forward, backward };

template <int N>
struct Columns {
  static constexpr int kMostLanes = N > 1 ? 8 : kWarpSize;  // one cache line of a row

  std::int64_t channels;
  int lanes;  // the threads side by side in a block: a power of two

  explicit Columns(std::int64_t channels)
      : channels(channels),
        lanes(
            static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min<std::int64_t>(channels / N, kMostLanes))))) {}

  [[nodiscard]] Launch launch(const KernelRequest& request, std::int64_t rows) const {
    constexpr std::int64_t kLeastRowsPerThread = 4;
    constexpr std::int64_t kTallestGrid = 65535;
    const std::int64_t across = std::max<std::int64_t>(ceil_div<std::int64_t>(channels / N, lanes), 1);
    const std::int64_t room = std::int64_t{request.multiprocessors} * kColumnBlocksPerMultiprocessor / across;
    const std::int64_t useful = ceil_div(rows, kLeastRowsPerThread * (kBlockSize / lanes));
    const std::int64_t down = std::clamp<std::int64_t>(std::min(room, useful), 1, kTallestGrid);
    return {request.stream, dim3(static_cast<unsigned>(across), static_cast<unsigned>(down))};
  }

  [[nodiscard]] __device__ std::int64_t first_of_block() const { return std::int64_t{blockIdx.x} * lanes * N; }
  [[nodiscard]] __device__ std::int64_t first() const { return first_of_block() + (threadIdx.x & (lanes - 1)) * N; }
  [[nodiscard]] __device__ bool is_idle() const { return first() >= channels; }

  // This thread's entries of a vector [channels].
  template <class T>
  [[nodiscard]] __device__ Pack<Wide<T>, N> own(const T* vector) const {
    return is_idle() ? Pack<Wide<T>, N>{} : load<N>(vector + first());
  }

  // body(index of the pack, each tensor's values there...) for this thread's part of the rows. A null tensor reads as
  // 0.
  template <Direction kDirection = Direction::forward, class Body, class... T>
  __device__ __forceinline__ void for_each_row(Range rows, Body body, const T*... tensors) const {
    constexpr int kAhead = N == 1 ? 2 : 8 / std::max<int>(sizeof...(T), 1);
    constexpr int kSign = kDirection == Direction::forward ? 1 : -1;
    if (is_idle()) return;
    const unsigned height = kBlockSize / lanes;
    const std::int64_t own_row = blockIdx.y * height + threadIdx.x / lanes;
    const std::int64_t step = std::int64_t{gridDim.y} * height * channels;
    std::int64_t at = (kSign > 0 ? rows.begin + own_row : rows.end - 1 - own_row) * channels + first();
    for (std::int64_t left = (rows.end - rows.begin - own_row) * channels; left > 0; left -= kAhead * step) {
      [[maybe_unused]] const auto fetch = [&]<class Stored>(const Stored* tensor) {
        Pack<RawPack<Stored, N>, kAhead> packs{};
        unrolled<kAhead>([&](int k) {
          if (tensor != nullptr && k * step < left) packs[k] = RawPack<Stored, N>::at(tensor + at + kSign * k * step);
        });
        return packs;
      };
      const auto use = [&](const auto&... packs) {
        unrolled<kAhead>([&](int k) {
          if (k * step < left) body(at + kSign * k * step, packs[k].widened()...);
        });
      };
      use(fetch(tensors)...);
      at += kSign * kAhead * step;
    }
  }
};

// Adds up K sums a column over the block. With one row of blocks, that is all, and it calls finish(channel, sums). Else
// it leaves them in `partials` [channels, K, gridDim.y] for finish_columns.
template <int K, int N, class T, class Finish>
__device__ void reduce_columns(const Columns<N>& columns, const Pack<Pack<T, N>, K>& own, double* partials,
                               const Finish& finish) {
  const int width = columns.lanes * N;
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  T* of_warps = shared_memory<T>();  // [warps, K, width]
  unrolled<K>([&](int k) {
    unrolled<N>([&](int i) {
      const T sum = sum_over_lanes(own[k][i], kWarpSize, columns.lanes);
      if (lane < columns.lanes) of_warps[(threadIdx.x / kWarpSize * K + k) * width + lane * N + i] = sum;
    });
  });
  __syncthreads();
  const std::int64_t channel = columns.first_of_block() + threadIdx.x;
  if (static_cast<int>(threadIdx.x) >= width || channel >= columns.channels) return;
  Pack<double, K> sums{};
  for (int warp = 0; warp < kWarpsPerBlock; ++warp) {
    unrolled<K>([&](int k) { sums[k] += of_warps[(warp * K + k) * width + threadIdx.x]; });
  }
  if (gridDim.y == 1) return finish(channel, sums);
  unrolled<K>([&](int k) { partials[(channel * K + k) * gridDim.y + blockIdx.y] = sums[k]; });
}

// One warp a channel.
template <int K, class Finish>
static __global__ void finish_columns(const double* partials, std::int64_t channels, unsigned parts, Finish finish) {
  const std::int64_t channel = thread_in_grid() / kWarpSize;
  if (channel >= channels) return;
  Pack<double, K> sums{};
  for (unsigned part = threadIdx.x % kWarpSize; part < parts; part += kWarpSize) {
    unrolled<K>([&](int k) { sums[k] += partials[(channel * K + k) * parts + part]; });
  }
  unrolled<K>([&](int k) { sums[k] = sum_over_lanes(sums[k]); });
  if (threadIdx.x % kWarpSize == 0) finish(channel, sums);
}

// Launches kernel(columns, partials, finish, ...), which ends in reduce_columns<K>, and then finish_columns if needed.
template <int K, int N>
class ColumnReduction {
 public:
  ColumnReduction(const KernelRequest& request, std::int64_t rows, std::int64_t channels)
      : columns_(channels), launch_(columns_.launch(request, rows)) {
    launch_.shared_bytes = sizeof(double) * kWarpsPerBlock * K * N * columns_.lanes;
  }

  [[nodiscard]] std::size_t workspace_bytes() const {
    return round_up<std::size_t>(sizeof(double) * K * columns_.channels * launch_.grid.y, kAlignment);
  }

  template <class Function, class Finish, class... Arguments>
  void operator()(std::byte* workspace, Function kernel, const Finish& finish, const Arguments&... arguments) const {
    auto* partials = reinterpret_cast<double*>(workspace);
    launch_(kernel, columns_, partials, finish, arguments...);
    if (launch_.grid.y == 1 || columns_.channels == 0) return;
    const auto blocks = static_cast<unsigned>(ceil_div<std::int64_t>(columns_.channels, kWarpsPerBlock));
    Launch{launch_.stream, dim3(blocks)}(finish_columns<K, Finish>, partials, columns_.channels, launch_.grid.y,
                                         finish);
  }

 private:
  Columns<N> columns_;
  Launch launch_;
};

}  // namespace tutti::cuda
