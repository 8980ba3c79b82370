#pragma once

#include "runtime/cpu/copy_matrix.h"
#include "runtime/math/half.h"

// AVX512-BF16 multiplies two terms of a sum at once. Taken as one value of 32 bits, such a pair goes through the tiles,
// panels and transpositions of fp32 as they are. Only the copies into them and the multiplication differ.
namespace tutti::cpu {

// Two consecutive terms, the first in the lower half.
using Bf16Pair = std::uint32_t;

template <class Factor>
inline constexpr std::int64_t kTermsIn = std::is_same_v<Factor, Bf16Pair> ? 2 : 1;

template <class Factor>
constexpr std::int64_t depth_of(std::int64_t terms) {
  return ceil_div(terms, kTermsIn<Factor>);
}

// Like vectorized(). Without the instructions, plain arithmetic stands in, so that the tests run on any CPU.
template <class Factor, class Body>
void vectorized_for(Body body) {
  if constexpr (kTermsIn<Factor> == 1) {
    vectorized(body);
  } else {
#ifdef __x86_64__
    if (vector_level() == VectorLevel::avx512 && __builtin_cpu_supports("avx512bf16")) {
      return compiled_for(VectorBytes<64>{}, body);
    }
#endif
    compiled_for(VectorBytes<16>{}, body);
  }
}

template <class T, int kBytes>
void add_products(Simd<T, kBytes>& sums, T a, const Simd<T, kBytes>& b) {
  sums.lanes += a * b.lanes;
}

inline void add_products(Simd<float, 16>& sums, Bf16Pair a, const Simd<Bf16Pair, 16>& b) {
  using Floats = Simd<float, 16>::Vector;
  constexpr Bf16Pair kUpper = 0xffff0000;
  sums.lanes += math::same_bits<float>(a & kUpper) * Floats(b.lanes & kUpper);
  sums.lanes += math::same_bits<float>(a << 16U) * Floats(b.lanes << 16U);
}

// A vector of pairs whose second terms lie `step` after the first. Unless that is 1, the first terms are consecutive.
inline void load_pairs(Simd<Bf16Pair, 16>& pairs, const float* first, std::int64_t step) {
  for (int lane = 0; lane < 4; ++lane, first += step == 1 ? 2 : 1) {
    pairs.lanes[lane] = math::BFloat16::pair(first[0], first[step]);
  }
}

#ifdef __x86_64__
// Not intrinsics, which would need a further target for every function around them.
[[gnu::target("avx512f")]] inline void add_products(Simd<float, 64>& sums, Bf16Pair a, const Simd<Bf16Pair, 64>& b) {
  auto result = sums.lanes;
  asm("vdpbf16ps %2, %1, %0" : "+v"(result) : "v"(Simd<Bf16Pair, 64>::Vector{} + a), "v"(b.lanes));
  sums.lanes = result;
}

[[gnu::target("avx512f,avx512bw")]] inline void load_pairs(Simd<Bf16Pair, 64>& pairs, const float* first,
                                                           std::int64_t step) {
  using Pairs = Simd<Bf16Pair, 64>::Vector;
  Simd<float, 64> lower;
  Simd<float, 64> upper;
  lower.load(first);
  upper.load(first + (step == 1 ? 16 : step));
  Pairs halves;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(lower.lanes), "v"(upper.lanes));
  if (step != 1) {
    const Pairs interleaving = Pairs{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001U + 0x100000U;
    asm("vpermw %0, %1, %0" : "+v"(halves) : "v"(interleaving));
  }
  pairs.lanes = halves;
}
#endif

// Copies of the two factors of a product into row-major order: a [m, k] and b [k, n]. An odd k is filled up with zero.
template <int kBytes, class T>
void copy_a(Matrix<T> a, std::int64_t m, std::int64_t k, T* to, std::int64_t stride) {
  copy_matrix<kBytes>(a, m, k, to, stride);
}

template <int kBytes, class T>
void copy_b(Matrix<T> b, std::int64_t k, std::int64_t n, T* to, std::int64_t stride) {
  copy_matrix<kBytes>(b, k, n, to, stride);
}

template <int kBytes>
void copy_pairs(bool is_row_major, Matrix<float> firsts, std::int64_t step, std::int64_t rows, std::int64_t columns,
                Bf16Pair* to, std::int64_t stride) {
  copy_in_vectors<kBytes>(
      is_row_major, rows, columns, to, stride,
      [=](auto& pairs, std::int64_t i, std::int64_t j) { load_pairs(pairs, firsts.from(i, j).data, step); },
      [=](std::int64_t i, std::int64_t j) {
        const float* first = firsts.from(i, j).data;
        return math::BFloat16::pair(first[0], first[step]);
      });
}

template <int kBytes>
void copy_a(Matrix<float> a, std::int64_t m, std::int64_t k, Bf16Pair* to, std::int64_t stride) {
  const Matrix<float> firsts{a.data, a.row_stride, 2 * a.column_stride};
  if (a.column_stride == 1) {
    copy_pairs<kBytes>(true, firsts, 1, m, k / 2, to, stride);
  } else {
    copy_pairs<kBytes>(false, firsts, a.column_stride, m, k / 2, to, stride);
  }
  for (std::int64_t i = 0; k % 2 != 0 && i < m; ++i) {
    to[i * stride + k / 2] = math::BFloat16::pair(*a.from(i, k - 1).data, 0);
  }
}

template <int kBytes>
void copy_b(Matrix<float> b, std::int64_t k, std::int64_t n, Bf16Pair* to, std::int64_t stride) {
  const Matrix<float> firsts{b.data, 2 * b.row_stride, b.column_stride};
  if (b.row_stride == 1) {
    copy_pairs<kBytes>(false, firsts, 1, k / 2, n, to, stride);
  } else {
    copy_pairs<kBytes>(true, firsts, b.row_stride, k / 2, n, to, stride);
  }
  for (std::int64_t j = 0; k % 2 != 0 && j < n; ++j) {
    to[k / 2 * stride + j] = math::BFloat16::pair(*b.from(k - 1, j).data, 0);
  }
}

// The rows of a themselves, or where they must be rounded, their copy in `spare`.
template <int kBytes, class T, class Factor>
Matrix<Factor> as_factors(Matrix<T> a, std::int64_t m, std::int64_t k, Factor* spare) {
  if constexpr (std::is_same_v<T, Factor>) {
    return a;
  } else {
    const auto stride = round_up<std::int64_t>(depth_of<Factor>(k), Simd<Factor, kBytes>::kLanes);
    copy_a<kBytes>(a, m, k, spare, stride);
    return {spare, stride};
  }
}

}  // namespace tutti::cpu
