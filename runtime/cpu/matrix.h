#pragma once

#include <cstdint>

#include "runtime/base/range.h"

namespace tutti::cpu {

// A read-only matrix with one stride of 1.
template <class T>
struct Matrix {
  const T* data;
  std::int64_t row_stride;
  std::int64_t column_stride = 1;

  [[nodiscard]] Matrix transposed() const { return {data, column_stride, row_stride}; }
  [[nodiscard]] Matrix from(std::int64_t row, std::int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

// c [m, n] = a [m, k] times b [k, n], plus c if `accumulate`, plus the bias in each row; then the ReLU.
template <class T, class Factor = T>
struct Product {
  std::int64_t m, n, k;
  Matrix<Factor> a;
  Matrix<Factor> b;
  T* c;
  std::int64_t c_row_stride;
  bool accumulate;
  const T* bias = nullptr;
  bool relu = false;

  [[nodiscard]] Product rows(Range range) const {
    return {range.size(), n,    k,   a.from(range.begin, 0), b, c + range.begin * c_row_stride, c_row_stride,
            accumulate,   bias, relu};
  }
  [[nodiscard]] Product columns(Range range) const {
    const T* own_bias = bias == nullptr ? nullptr : bias + range.begin;
    return {m, range.size(), k, a, b.from(0, range.begin), c + range.begin, c_row_stride, accumulate, own_bias, relu};
  }
  // The products of consecutive ranges of k, taken in order, give the whole.
  [[nodiscard]] Product terms(Range range) const {
    const bool is_last = range.end == k;
    return {m,
            n,
            range.size(),
            a.from(0, range.begin),
            b.from(range.begin, 0),
            c,
            c_row_stride,
            accumulate || range.begin > 0,
            is_last ? bias : nullptr,
            relu && is_last};
  }
  // The same result from copies of the factors, which are `depth` long.
  template <class Copy>
  [[nodiscard]] Product<T, Copy> of(Matrix<Copy> a_copy, Matrix<Copy> b_copy, std::int64_t depth) const {
    return {m, n, depth, a_copy, b_copy, c, c_row_stride, accumulate, bias, relu};
  }
};

}  // namespace tutti::cpu
