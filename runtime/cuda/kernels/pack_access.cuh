#pragma once

#include <array>
#include <cstring>
#include <type_traits>

#include "runtime/math/half.h"

// A pack is a run of neighbouring values that one thread loads or stores in one access. NVRTC compiles this too.
namespace tutti::cuda {

using math::BFloat16;
using math::Float16;
using math::Wide;

inline constexpr std::size_t kPackBytes = 16;

template <class T>
inline constexpr int kPackSize = kPackBytes / sizeof(T);

template <int N>
using Width = std::integral_constant<int, N>;

template <class T, int N>
using Pack = std::array<T, N>;

template <class T, int N>
struct alignas(sizeof(T) * N < kPackBytes ? sizeof(T) * N : kPackBytes) StoredPack {
  Pack<T, N> values;
};

// body(i) for i in [0, N), unrolled so that packs stay in registers.
template <int N, class Body>
__device__ __forceinline__ void unrolled(Body body) {
#pragma unroll
  for (int i = 0; i < N; ++i) body(i);
}

// A pack as it lies in memory. Pairs of 16-bit values stay whole words, or nvcc takes them apart as soon as they
// arrive.
template <class T, int N>
struct RawPack {
  static constexpr bool kIsPaired = math::kIsHalf<T> && N % 2 == 0;
  using Stored = std::conditional_t<kIsPaired, StoredPack<std::uint32_t, (N + 1) / 2>, StoredPack<T, N>>;

  Stored stored;

  // `from` is a multiple of N values into a tensor.
  __device__ __forceinline__ static RawPack at(const T* from) { return {*reinterpret_cast<const Stored*>(from)}; }

  [[nodiscard]] __device__ __forceinline__ Pack<Wide<T>, N> widened() const {
    Pack<Wide<T>, N> values;
    unrolled<N>([&](int i) {
      if constexpr (kIsPaired) {
        values[i] = math::same_bits<T>(static_cast<std::uint16_t>(stored.values[i / 2] >> (i % 2 * 16)));
      } else {
        values[i] = stored.values[i];
      }
    });
    return values;
  }
};

template <int N, class T>
__device__ __forceinline__ Pack<Wide<T>, N> load(const T* from) {
  return RawPack<T, N>::at(from).widened();
}

// Stores value(i) for i in [0, N), which it asks for in that order.
template <int N, class T, class Value>
__device__ __forceinline__ void store_each(T* to, Value value) {
  typename RawPack<T, N>::Stored stored;
  if constexpr (RawPack<T, N>::kIsPaired) {
    unrolled<N / 2>([&](int i) {
      const auto first = static_cast<float>(value(2 * i));
      stored.values[i] = T::pair(first, static_cast<float>(value(2 * i + 1)));
    });
  } else {
    unrolled<N>([&](int i) { stored.values[i] = T(static_cast<Wide<T>>(value(i))); });
  }
  if constexpr (sizeof stored % kPackBytes == 0) {
    // In some loops, nvcc splits a plain assignment into one store a value.
    constexpr int kAccesses = sizeof stored / kPackBytes;
    Pack<uint4, kAccesses> words;
    memcpy(&words, &stored, sizeof stored);
    unrolled<kAccesses>([&](int i) { __stwb(reinterpret_cast<uint4*>(to) + i, words[i]); });
  } else {
    *reinterpret_cast<decltype(stored)*>(to) = stored;
  }
}

template <int N, class T>
__device__ __forceinline__ void store(T* to, const Pack<Wide<T>, N>& values) {
  store_each<N>(to, [&](int i) { return values[i]; });
}

template <int N, class T>
__device__ __forceinline__ void store_or_add(T* to, const Pack<Wide<T>, N>& values, bool accumulate) {
  if (!accumulate) return store<N>(to, values);
  const auto earlier = load<N>(to);
  store_each<N>(to, [&](int i) { return earlier[i] + values[i]; });
}

}  // namespace tutti::cuda
