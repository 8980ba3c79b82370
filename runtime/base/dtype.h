#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tutti {

enum class DType : std::uint8_t { f32, f64, bf16, f16, i32, u8 };

constexpr std::size_t size_of(DType dtype) {
  switch (dtype) {
    case DType::f64:
      return 8;
    case DType::f32:
    case DType::i32:
      return 4;
    case DType::bf16:
    case DType::f16:
      return 2;
    case DType::u8:
      break;
  }
  return 1;
}

constexpr bool is_half(DType dtype) { return dtype == DType::bf16 || dtype == DType::f16; }
constexpr bool is_float(DType dtype) { return dtype == DType::f32 || dtype == DType::f64 || is_half(dtype); }

// What weights and statistics are kept in, beside activations of this dtype.
constexpr DType master_dtype(DType dtype) { return is_half(dtype) ? DType::f32 : dtype; }

constexpr const char* to_string(DType dtype) {
  constexpr std::array kNames{"fp32", "fp64", "bf16", "fp16", "int32", "uint8"};
  return kNames.at(static_cast<std::size_t>(dtype));
}

// Calls `body` with a zero of the C++ type that a floating-point dtype is computed in.
template <class Body>
auto with_float_type(DType dtype, Body body) {
  return dtype == DType::f64 ? body(0.0) : body(0.0F);
}

}  // namespace tutti
