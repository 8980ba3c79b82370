#pragma once

#include "runtime/base/range.h"
#include "runtime/cuda/kernel_table.h"
#include "runtime/math/half.h"

// The kernels around a sum over ranks whose values travel as bf16.
namespace tutti::cuda {

// Some of the `count` values at x. Those from `count` on are those from 0 on again.
struct WirePiece {
  float* x;
  std::int64_t count;
  Range values;
};

void to_wire(CUstream_st* stream, const WirePiece& piece, math::BFloat16* wire);
void from_wire(CUstream_st* stream, const WirePiece& piece, const math::BFloat16* wire, bool adds);
void round_as_on_wire(CUstream_st* stream, const WirePiece& piece);

}  // namespace tutti::cuda
