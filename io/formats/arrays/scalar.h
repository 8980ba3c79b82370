#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tutti::io {

// How one value lies in the bytes that a read gives.
struct Scalar {
  enum class Kind : std::uint8_t { unsigned_integer, signed_integer, floating, text, text_pointer };

  Kind kind = Kind::floating;
  bool swapped = false;  // in the other byte order than the host's
  std::int64_t bytes = sizeof(double);
  bool is_boolean = false;  // an integer that stands for false or true

  [[nodiscard]] bool is_text() const { return kind == Kind::text || kind == Kind::text_pointer; }
  [[nodiscard]] std::string name() const;  // as NumPy calls it, or "text"
  [[nodiscard]] bool is_byte() const { return kind == Kind::unsigned_integer && bytes == 1; }
};

// Reads `count` numbers that lie `stride` bytes apart, at any alignment.
void widen(const Scalar& scalar, const std::byte* first, std::int64_t stride, std::int64_t count, double* values);

// Of an integer type, with all its digits. An unsigned one beyond 2^63 wraps around.
std::int64_t integer_at(const Scalar& scalar, const std::byte* place);

// The reverse of integer_at() and widen(). An integer wraps around, and a real one is cut off at its point.
void store(const Scalar& scalar, std::int64_t value, std::byte* place);
void store(const Scalar& scalar, double value, std::byte* place);

// What a floating-point type makes of the number.
double rounded_to(const Scalar& scalar, double number);

// Without its padding.
std::string_view text_at(const Scalar& scalar, const std::byte* place);

}  // namespace tutti::io
