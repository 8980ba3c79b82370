#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

namespace tutti::io {

// A type of value in a file. Text is UTF-8, padded with NULs.
struct StoredType {
  enum class Kind : std::uint8_t { unsigned_integer, signed_integer, floating_point, text };

  Kind kind;
  std::size_t bytes;

  template <class T>
  static constexpr StoredType of() {
    if (std::is_floating_point_v<T>) return {Kind::floating_point, sizeof(T)};
    return {std::is_signed_v<T> ? Kind::signed_integer : Kind::unsigned_integer, sizeof(T)};
  }

  // As NumPy calls it: "uint8".
  [[nodiscard]] std::string name() const {
    if (kind == Kind::text) return "text";
    const char* family = kind == Kind::floating_point ? "float" : kind == Kind::signed_integer ? "int" : "uint";
    return family + std::to_string(8 * bytes);
  }
};

}  // namespace tutti::io
