#pragma once

#include <cmath>

// Marks the functors that every back end compiles.
#ifdef __CUDACC__
#define TUTTI_PORTABLE __host__ __device__ inline
#else
#define TUTTI_PORTABLE inline
#endif

// glibc announces its vector math library only under -ffast-math. These declarations let GCC call it from loops
// without.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__CUDACC__)
#define TUTTI_VECTOR_MATH(name)                                         \
  extern "C" [[gnu::simd("notinbranch")]] double name(double) noexcept; \
  extern "C" [[gnu::simd("notinbranch")]] float name##f(float) noexcept;
TUTTI_VECTOR_MATH(exp)
#if __GLIBC_PREREQ(2, 35)
TUTTI_VECTOR_MATH(erf)
TUTTI_VECTOR_MATH(tanh)
TUTTI_VECTOR_MATH(log1p)
#endif
#undef TUTTI_VECTOR_MATH
#endif
