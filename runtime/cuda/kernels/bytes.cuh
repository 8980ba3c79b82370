#pragma once

#include "runtime/cuda/kernels/pack.cuh"

namespace tutti::cuda {

// Between the starts of two tensors. Without `from`, it writes zeros.
static __global__ void copy_bytes(const std::byte* from, std::byte* to, std::int64_t count) {
  for_each_pack<kPackSize<std::byte>>(count, [&]<int N>(std::int64_t at, Width<N>) {
    using Word = std::conditional_t<N == 1, std::byte, uint4>;
    Word word{};
    if (from != nullptr) word = *reinterpret_cast<const Word*>(from + at);
    *reinterpret_cast<Word*>(to + at) = word;
  });
}

}  // namespace tutti::cuda
