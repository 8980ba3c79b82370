#pragma once

#include "runtime/cpu/matrix.h"
#include "runtime/device/kernel.h"

namespace tutti::cpu {

// A node's first output [batch, m, n] as the product of its first two inputs.
struct DenseProduct {
  std::int64_t batch = 1, m = 0, n = 0, k = 0;
  bool transposed_a = false, transposed_b = false;
  bool accumulate = false;
  bool bias = false;  // in the third input
  bool relu = false;

  template <class T>
  [[nodiscard]] Product<T> at(const Operands& operands, std::int64_t index = 0) const {
    const T* a = operands.in<T>(0) + index * m * k;
    const T* b = operands.in<T>(1) + index * k * n;
    return {m,
            n,
            k,
            transposed_a ? Matrix<T>{a, 1, m} : Matrix<T>{a, k},
            transposed_b ? Matrix<T>{b, 1, k} : Matrix<T>{b, n},
            operands.out<T>(0) + index * m * n,
            n,
            accumulate,
            bias ? operands.in<T>(2) : nullptr,
            relu};
  }
};

}  // namespace tutti::cpu
