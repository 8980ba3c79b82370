#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/kernels/pack.cuh"
#include "runtime/math/divisor.h"
#include "runtime/ops/layout.h"

// Each sample goes from [columns, rows] to [rows, columns].
namespace tutti::cuda {
namespace {

using math::Division;
using math::Divisor;

constexpr int kTile = kWarpSize;
constexpr int kTilePitch = kTile + 1;  // spreads a tile's column over all banks

// Through tiles in shared memory, so that both reads and writes are coalesced.
template <class T>
__global__ void transpose_tiles(const T* x, T* y, std::int64_t rows, std::int64_t columns, std::int64_t tiles,
                                Divisor tiles_down, Divisor tiles_across) {
  T* tile = shared_memory<T>();
  const unsigned lane = threadIdx.x % kWarpSize;
  for (std::int64_t index = blockIdx.x; index < tiles; index += gridDim.x) {
    const Division across = tiles_across.divide(index);
    const Division down = tiles_down.divide(across.quotient);
    const std::int64_t start = down.quotient * rows * columns;
    const std::int64_t row = down.remainder * kTile;
    const std::int64_t column = across.remainder * kTile;
    for (unsigned i = threadIdx.x / kWarpSize; i < kTile; i += kWarpsPerBlock) {
      if (column + i < columns && row + lane < rows) {
        tile[i * kTilePitch + lane] = x[start + (column + i) * rows + row + lane];
      }
    }
    __syncthreads();
    for (unsigned i = threadIdx.x / kWarpSize; i < kTile; i += kWarpsPerBlock) {
      if (row + i < rows && column + lane < columns) {
        y[start + (row + i) * columns + column + lane] = tile[lane * kTilePitch + i];
      }
    }
    __syncthreads();
  }
}

// With a side as short as an image's three colours, a tile would be nearly empty, and the cache gathers well enough.
template <class T>
__global__ void transpose_narrow(const T* x, T* y, std::int64_t count, Divisor rows, Divisor columns) {
  for_each_pack<kPackSize<T>>(count, [&]<int N>(std::int64_t at, Width<N>) {
    store_each<N>(y + at, [&](int i) {
      const Division column = columns.divide(at + i);
      const Division row = rows.divide(column.quotient);
      return x[(row.quotient * columns.value() + column.remainder) * rows.value() + row.remainder];
    });
  });
}

template <class T>
KernelPointer relayout(const ops::Relayout& /*op*/, const KernelRequest& request) {
  const TensorType& type = request.output(0);
  const std::int64_t count = type.count();
  const std::int64_t pixels = element_count(axes_from(type.shape, 2));
  const std::int64_t rows = type.layout == Layout::channels_last ? pixels : type.shape[1];
  const std::int64_t columns = type.layout == Layout::channels_last ? type.shape[1] : pixels;
  if (std::min(rows, columns) <= kTile / 4) {
    return make_kernel([count, down = Divisor(rows), across = Divisor(columns),
                        launch = launch_for_packs<T>(request, count)](const Operands& operands) {
      launch(transpose_narrow<T>, operands.in<T>(0), operands.out<T>(0), count, down, across);
    });
  }
  const Divisor down(ceil_div<std::int64_t>(rows, kTile));
  const Divisor across(ceil_div<std::int64_t>(columns, kTile));
  const std::int64_t tiles = type.shape[0] * down.value() * across.value();
  Launch launch = launch_for(request, tiles * kBlockSize);
  launch.shared_bytes = sizeof(T) * kTile * kTilePitch;
  return make_kernel([=](const Operands& operands) {
    launch(transpose_tiles<T>, operands.in<T>(0), operands.out<T>(0), rows, columns, tiles, down, across);
  });
}

}  // namespace

void add_layout_kernels(KernelTable& table) {
  table.add<ops::Relayout>(relayout<float>, relayout<double>, relayout<BFloat16>, relayout<Float16>);
}

}  // namespace tutti::cuda
