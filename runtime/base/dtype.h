#pragma once

#include <cstddef>
#include <cstdint>

namespace tutti {

enum class DType : std::uint8_t { f32, f64, i32, u8 };

constexpr std::size_t size_of(DType dtype) {
  switch (dtype) {
    case DType::f64:
      return 8;
    case DType::f32:
    case DType::i32:
      return 4;
    case DType::u8:
      break;
  }
  return 1;
}

// Calls `body` with a zero of the C++ type that stands for a floating-point dtype.
template <class Body>
auto with_float_type(DType dtype, Body body) {
  return dtype == DType::f64 ? body(0.0) : body(0.0F);
}

}  // namespace tutti
