#pragma once

#include "runtime/cuda/kernels/pack.cuh"

// Values whose dtype is known only at run time. All threads take the same branch, and one kernel serves every dtype.
namespace tutti::cuda {

// body(a pointer to the stored type)
template <class Byte, class Body>
__device__ __forceinline__ auto with_stored_values(Byte* data, DType dtype, Body body) {
  const auto as = [&]<class T>(T) {
    return reinterpret_cast<std::conditional_t<std::is_const_v<Byte>, const T, T>*>(data);
  };
  if (dtype == DType::f32) return body(as(float{}));
  if (dtype == DType::bf16) return body(as(BFloat16{}));
  if (dtype == DType::f16) return body(as(Float16{}));
  if (dtype == DType::i32) return body(as(std::int32_t{}));
  if (dtype == DType::u8) return body(as(std::uint8_t{}));
  return body(as(double{}));
}

template <class T>
__device__ __forceinline__ T load_any(const std::byte* data, DType dtype, std::int64_t at) {
  return with_stored_values(data, dtype,
                            [&]<class Stored>(const Stored* values) { return T(Wide<Stored>(values[at])); });
}

// The dtype must be able to hold the value, but for rounding.
template <class T>
__device__ __forceinline__ void store_any(std::byte* data, DType dtype, std::int64_t at, T value) {
  with_stored_values(data, dtype, [&]<class Stored>(Stored* values) { values[at] = Stored(Wide<Stored>(value)); });
}

}  // namespace tutti::cuda
