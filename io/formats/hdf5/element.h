#pragma once

#include <cstddef>
#include <cstdint>

namespace tutti::io {

// How values are held in memory, before they become the model's.
enum class Element : std::uint8_t { u8, i8, u16, i16, i32, f32, f64 };

// Calls `body` with a zero of the element's C++ type.
template <class Body>
auto with_element_type(Element element, Body body) {
  switch (element) {
    case Element::u8:
      return body(std::uint8_t{});
    case Element::i8:
      return body(std::int8_t{});
    case Element::u16:
      return body(std::uint16_t{});
    case Element::i16:
      return body(std::int16_t{});
    case Element::i32:
      return body(std::int32_t{});
    case Element::f32:
      return body(float{});
    case Element::f64:
      break;
  }
  return body(double{});
}

inline std::size_t size_of(Element element) {
  return with_element_type(element, [](auto zero) { return sizeof zero; });
}

}  // namespace tutti::io
