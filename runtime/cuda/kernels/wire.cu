#include "runtime/cuda/kernels/pack.cuh"
#include "runtime/cuda/kernels/wire.h"

namespace tutti::cuda {
namespace {

// Backward runs beside these, and the link is slower than they are, so they need not fill the GPU.
constexpr std::int64_t kMostBlocks = 256;

Launch launch_over(cudaStream_t stream, const WirePiece& piece) {
  const auto blocks = std::clamp<std::int64_t>(ceil_div<std::int64_t>(piece.values.size(), kBlockSize), 1, kMostBlocks);
  return {stream, dim3(static_cast<unsigned>(blocks))};
}

// body(index in the wire, value of x)
template <class Body>
__device__ __forceinline__ void for_each_value(const WirePiece& piece, Body body) {
  for (std::int64_t at = piece.values.begin + thread_in_grid(); at < piece.values.end; at += threads_in_grid()) {
    body(at - piece.values.begin, piece.x[at < piece.count ? at : at - piece.count]);
  }
}

__global__ void narrow(WirePiece piece, BFloat16* wire) {
  for_each_value(piece, [&](std::int64_t i, float& value) { wire[i] = BFloat16(value); });
}

__global__ void widen(WirePiece piece, const BFloat16* wire, bool adds) {
  for_each_value(piece, [&](std::int64_t i, float& value) { value = adds ? value + wire[i] : float(wire[i]); });
}

__global__ void narrow_and_widen(WirePiece piece) {
  for_each_value(piece, [](std::int64_t /*i*/, float& value) { value = BFloat16(value); });
}

}  // namespace

void to_wire(CUstream_st* stream, const WirePiece& piece, BFloat16* wire) {
  launch_over(stream, piece)(narrow, piece, wire);
}

void from_wire(CUstream_st* stream, const WirePiece& piece, const BFloat16* wire, bool adds) {
  launch_over(stream, piece)(widen, piece, wire, adds);
}

void round_as_on_wire(CUstream_st* stream, const WirePiece& piece) {
  launch_over(stream, piece)(narrow_and_widen, piece);
}

}  // namespace tutti::cuda
