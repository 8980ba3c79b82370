#pragma once

#include <cstdint>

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

// c [m, n] = a [m, k] times b [k, n], plus c if `accumulate`.
template <class T>
struct Product {
  std::int64_t m, n, k;
  Matrix<T> a;
  Matrix<T> b;
  T* c;
  std::int64_t c_row_stride;
  bool accumulate;
};

}  // namespace tutti::cpu
