#include "runtime/cuda/kernels/pack.cuh"
#include "runtime/cuda/kernels/wire.h"

namespace tutti::cuda {
namespace {

// Backward runs beside these, and the link is slower than they are, so they need not fill the GPU.
constexpr std::int64_t kMostBlocks = 256;

Launch launch_rows(cudaStream_t stream, int rows, std::int64_t length) {
  const std::int64_t across = std::min(ceil_div<std::int64_t>(length, kBlockSize), kMostBlocks / rows);
  return {stream, dim3(static_cast<unsigned>(std::max<std::int64_t>(across, 1)), rows)};
}

// body(index in the wire, index in x or -1), for the piece of this row of blocks.
template <class Body>
__device__ __forceinline__ void for_each_value(const WireRound& round, Body body) {
  for (std::int64_t i = thread_in_grid(); i < round.length; i += threads_in_grid()) {
    const std::int64_t at = blockIdx.y * round.part + round.start + i;
    body(blockIdx.y * round.length + i, round.start + i < round.part && at < round.count ? at : -1);
  }
}

__global__ void narrow(WireRound round, const float* x, BFloat16* wire) {
  for_each_value(round, [&](std::int64_t to, std::int64_t from) { wire[to] = BFloat16(from < 0 ? 0 : x[from]); });
}

__global__ void widen(WireRound round, const BFloat16* wire, float* x) {
  for_each_value(round, [&](std::int64_t from, std::int64_t to) {
    if (to >= 0) x[to] = wire[from];
  });
}

template <class T>
__global__ void add_up(WireRound round, const BFloat16* wire, T* sums, std::int64_t count) {
  for (std::int64_t i = thread_in_grid(); i < count; i += threads_in_grid()) {
    float sum = 0;
    for (int rank = 0; rank < round.ranks; ++rank) sum += wire[rank * round.length + i];
    sums[i] = T(sum);
  }
}

}  // namespace

void to_wire(CUstream_st* stream, const WireRound& round, const float* x, BFloat16* wire) {
  launch_rows(stream, round.ranks, round.length)(narrow, round, x, wire);
}

void from_wire(CUstream_st* stream, const WireRound& round, const BFloat16* wire, float* x) {
  launch_rows(stream, round.ranks, round.length)(widen, round, wire, x);
}

void add_pieces(CUstream_st* stream, const WireRound& round, const BFloat16* wire, float* sums) {
  const std::int64_t count = std::min(round.length, round.part - round.start);
  launch_rows(stream, 1, count)(add_up<float>, round, wire, sums, count);
}

void add_pieces(CUstream_st* stream, const WireRound& round, const BFloat16* wire, BFloat16* sums) {
  launch_rows(stream, 1, round.length)(add_up<BFloat16>, round, wire, sums, round.length);
}

}  // namespace tutti::cuda
