#include "io/formats/hdf5/scalar.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace tutti::io::hdf5 {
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

template <class T>
void widen_as(bool swapped, const std::byte* first, std::int64_t stride, std::int64_t count, double* values) {
  constexpr std::int64_t kBytes = sizeof(T);
  if (swapped) {
    for (std::int64_t i = 0; i < count; ++i) {
      std::array<std::byte, kBytes> bytes;
      std::reverse_copy(first + i * stride, first + i * stride + kBytes, bytes.begin());
      values[i] = load<T>(bytes.data());
    }
  } else if (stride == kBytes) {  // apart, so that it vectorises
    for (std::int64_t i = 0; i < count; ++i) values[i] = load<T>(first + i * kBytes);
  } else {
    for (std::int64_t i = 0; i < count; ++i) values[i] = load<T>(first + i * stride);
  }
}

}  // namespace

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

}  // namespace tutti::io::hdf5
