#pragma once

#include "runtime/cpu/vectorize.h"

namespace tutti::cpu {

// One vector register, for use inside vectorized().
template <class T, int kBytes>
struct Simd {
  // The loose alignment makes loads and stores through a pointer to it valid at any T.
  using Vector [[gnu::vector_size(kBytes), gnu::aligned(sizeof(T)), gnu::may_alias]] = T;
  static constexpr int kLanes = kBytes / static_cast<int>(sizeof(T));

  Vector lanes;

  void load(const T* source) { lanes = *reinterpret_cast<const Vector*>(source); }
  void store(T* destination) const { *reinterpret_cast<Vector*>(destination) = lanes; }
};

}  // namespace tutti::cpu
