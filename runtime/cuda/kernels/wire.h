#pragma once

#include <cstdint>

#include "runtime/cuda/kernel_table.h"
#include "runtime/math/half.h"

// The kernels around a sum over ranks whose values travel as bf16.
namespace tutti::cuda {

// x is cut into a part for each rank, and a round moves one piece of each part. A wire holds these as [ranks, length].
struct WireRound {
  int ranks;
  std::int64_t count;  // of x
  std::int64_t part;   // the last parts may reach past the end of x
  std::int64_t start;  // of the piece within its part
  std::int64_t length;
};

// Past the end of a part or of x, the wire gets zeros.
void to_wire(CUstream_st* stream, const WireRound& round, const float* x, math::BFloat16* wire);
void from_wire(CUstream_st* stream, const WireRound& round, const math::BFloat16* wire, float* x);

// The sum of the wire's pieces, taken in fp32 and in the order of the ranks: as a piece of a part, or of a wire.
void add_pieces(CUstream_st* stream, const WireRound& round, const math::BFloat16* wire, float* sums);
void add_pieces(CUstream_st* stream, const WireRound& round, const math::BFloat16* wire, math::BFloat16* sums);

}  // namespace tutti::cuda
