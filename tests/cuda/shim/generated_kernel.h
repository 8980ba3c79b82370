#pragma once

// What a generated kernel is compiled with on the host. shim/compiler.cpp fills in the three variables.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the toolkit's names

struct Coordinates {
  unsigned x;
};

extern "C" {
[[gnu::used]] inline const Coordinates* thread_index;
[[gnu::used]] inline const Coordinates* block_index;
[[gnu::used]] inline void (*barrier)();
}

#define threadIdx (*thread_index)
#define blockIdx (*block_index)
#define __syncthreads barrier
#define __global__
#define __device__
#define __shared__ static
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __fmul_rn(a, b) ((a) * (b))
#define __dmul_rn(a, b) ((a) * (b))

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

inline void __stwb(uint4* address, uint4 value) { *address = value; }

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

#include "runtime/cuda/generated/map_kernel.cuh"

// Most of a kernel's time in the compiler would go into these, so one library has them for all.
#ifndef TUTTI_EXTERN
#define TUTTI_EXTERN extern
#endif
TUTTI_EXTERN template float tutti::math::evaluate(Function, float, float, float);
TUTTI_EXTERN template double tutti::math::evaluate(Function, double, double, double);
