#pragma once

#include "runtime/cpu/matrix.h"

// Products that use one b many times, and so pack it once. All of this runs on the calling thread, for float and
// double.
namespace tutti::cpu {

// Whether factors are used as they are, or rounded for AVX512-BF16. Only floats can be.
enum class Factors : std::uint8_t { exact, bf16 };

constexpr std::int64_t packed_depth(std::int64_t k, Factors factors) {
  return factors == Factors::bf16 ? (k + 1) / 2 : k;
}

// The packed columns from a multiple of this on are a packed matrix too, which starts at that column times the depth.
template <class T>
std::int64_t packed_grain();

// Enough at any vector level.
template <class T>
constexpr std::int64_t packed_values(std::int64_t k, std::int64_t n) {
  return k * round_up<std::int64_t>(n, 256 / sizeof(T));
}

template <class T>
void pack_columns(Matrix<T> b, std::int64_t k, std::int64_t n, T* packed, Factors factors = Factors::exact);

// b.data is what pack_columns wrote.
template <class T>
void packed_gemm(const Product<T>& product, Factors factors = Factors::exact);

}  // namespace tutti::cpu
