#pragma once

#include <new>
#include <vector>

#include "runtime/base/range.h"
#include "runtime/graph/tensor.h"

namespace tutti::cpu {

template <class T>
struct LineAllocator {
  using value_type = T;  // NOLINT(readability-identifier-naming): the standard's name

  LineAllocator() = default;
  template <class Other>
  explicit LineAllocator(LineAllocator<Other> /*other*/) {}

  T* allocate(std::size_t count) {
    return static_cast<T*>(::operator new (round_up(count * sizeof(T), kAlignment), std::align_val_t{kAlignment}));
  }
  void deallocate(T* values, std::size_t /*count*/) { ::operator delete (values, std::align_val_t{kAlignment}); }

  bool operator==(const LineAllocator&) const = default;
};

// Takes whole cache lines: no load straddles two, and no other thread's data shares one.
template <class T>
using LineVector = std::vector<T, LineAllocator<T>>;

}  // namespace tutti::cpu
