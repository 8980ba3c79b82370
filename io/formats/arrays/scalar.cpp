#include "io/formats/arrays/scalar.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

namespace tutti::io {
namespace {

struct Half {
  std::uint16_t bits;

  // Moved into a float's places, the bits are 2^112 too small, unless they mean infinity or NaN.
  explicit operator double() const {
    constexpr std::uint32_t kExponent = 0x7c00;
    const std::uint32_t moved = (bits & 0x8000U) << 16U | (bits & 0x7fffU) << 13U;
    // Threads that compute take a subnormal float for zero.
    if ((bits & kExponent) == 0) return (bits & 0x3ffU) * ((bits & 0x8000U) != 0 ? -0x1p-24 : 0x1p-24);
    const std::uint32_t special = (bits & kExponent) == kExponent ? 0x7f800000U : 0U;
    return static_cast<double>(std::bit_cast<float>(moved | special)) * 0x1p112;
  }
};

template <class T>
double load(const std::byte* place) {
  T value;
  std::memcpy(&value, place, sizeof value);
  return static_cast<double>(value);
}

// All of netCDF-3 comes this way. Compilers make no single instruction of a loop over the bytes.
template <class T>
double load_swapped(const std::byte* place) {
  using Bits = std::conditional_t<sizeof(T) <= 4, std::uint32_t, std::uint64_t>;
  Bits bits = 0;
  std::memcpy(&bits, place, sizeof(T));
  if constexpr (sizeof(T) <= 4) {
    bits = __builtin_bswap32(bits);
  } else {
    bits = __builtin_bswap64(bits);
  }
  return load<T>(reinterpret_cast<const std::byte*>(&bits) + sizeof bits - sizeof(T));
}

template <class T>
void widen_as(bool swapped, const std::byte* first, std::int64_t stride, std::int64_t count, double* values) {
  constexpr std::int64_t kBytes = sizeof(T);
  if (swapped) {
    for (std::int64_t i = 0; i < count; ++i) values[i] = load_swapped<T>(first + i * stride);
  } else if (stride == kBytes) {  // apart, so that it vectorises
    for (std::int64_t i = 0; i < count; ++i) values[i] = load<T>(first + i * kBytes);
  } else {
    for (std::int64_t i = 0; i < count; ++i) values[i] = load<T>(first + i * stride);
  }
}

// Which of a number's bytes, counted from the lowest, lies at `index`.
std::int64_t significance(const Scalar& scalar, std::int64_t index) {
  return scalar.swapped == (std::endian::native == std::endian::little) ? scalar.bytes - 1 - index : index;
}

std::int64_t half_bits(double value) {
  const double size = std::abs(value);
  const std::int64_t sign = std::signbit(value) ? 0x8000 : 0;
  if (!(size < 65520)) return sign + (std::isnan(value) ? 0x7e00 : 0x7c00);
  const int exponent = size < 0x1p-14 ? -14 : std::ilogb(size);
  return sign + std::int64_t{exponent + 14} * 1024 + std::llrint(std::ldexp(size, 10 - exponent));
}

}  // namespace

std::string Scalar::name() const {
  if (is_text()) return "text";
  if (is_boolean) return "bool";
  return (kind == Kind::floating ? "float" : kind == Kind::signed_integer ? "int" : "uint") + std::to_string(8 * bytes);
}

std::int64_t integer_at(const Scalar& scalar, const std::byte* place) {
  std::uint64_t bits = 0;
  for (std::int64_t i = 0; i < scalar.bytes; ++i) {
    bits |= std::to_integer<std::uint64_t>(place[i]) << 8 * significance(scalar, i);
  }
  const std::int64_t unused = scalar.kind == Scalar::Kind::signed_integer ? 64 - 8 * scalar.bytes : 0;
  return static_cast<std::int64_t>(bits << unused) >> unused;
}

void store(const Scalar& scalar, std::int64_t value, std::byte* place) {
  for (std::int64_t i = 0; i < scalar.bytes; ++i) {
    place[i] = static_cast<std::byte>(static_cast<std::uint64_t>(value) >> 8 * significance(scalar, i));
  }
}

void store(const Scalar& scalar, double value, std::byte* place) {
  std::int64_t bits = 0;
  if (scalar.kind != Scalar::Kind::floating) {
    bits = std::abs(value) < 0x1p63 ? static_cast<std::int64_t>(value) : 0;
  } else if (scalar.bytes == sizeof(double)) {
    bits = std::bit_cast<std::int64_t>(value);
  } else {
    bits = scalar.bytes == sizeof(float) ? std::bit_cast<std::int32_t>(static_cast<float>(value)) : half_bits(value);
  }
  store(scalar, bits, place);
}

void widen(const Scalar& scalar, const std::byte* first, std::int64_t stride, std::int64_t count, double* values) {
  using Widen = decltype(&widen_as<double>);
  static constexpr std::array<std::array<Widen, 4>, 3> kByKindAndSize{
      {{widen_as<std::uint8_t>, widen_as<std::uint16_t>, widen_as<std::uint32_t>, widen_as<std::uint64_t>},
       {widen_as<std::int8_t>, widen_as<std::int16_t>, widen_as<std::int32_t>, widen_as<std::int64_t>},
       {nullptr, widen_as<Half>, widen_as<float>, widen_as<double>}}};
  const int size = std::countr_zero(static_cast<std::uint64_t>(scalar.bytes));
  kByKindAndSize.at(static_cast<std::size_t>(scalar.kind)).at(size)(scalar.swapped, first, stride, count, values);
}

std::string_view text_at(const Scalar& scalar, const std::byte* place) {
  const auto* letters = reinterpret_cast<const char*>(place);
  if (scalar.kind == Scalar::Kind::text_pointer) {
    std::memcpy(static_cast<void*>(&letters), place, sizeof letters);
    if (letters == nullptr) return {};
  }
  const std::string_view text(
      letters, scalar.kind == Scalar::Kind::text ? strnlen(letters, scalar.bytes) : std::strlen(letters));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

double rounded_to(const Scalar& scalar, double number) {
  std::array<std::byte, sizeof(double)> stored{};
  store(scalar, number, stored.data());
  widen(scalar, stored.data(), 0, 1, &number);
  return number;
}

}  // namespace tutti::io
