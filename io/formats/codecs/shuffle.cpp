#include "io/formats/codecs/shuffle.h"

#include <algorithm>
#include <cstdint>

namespace tutti::io {
namespace {

// The shuffle filter stores all first bytes of the elements, then all second bytes, and so on.
template <class Size>
void unshuffle(const std::byte* __restrict planes, std::size_t count, Size size, std::byte* __restrict elements) {
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t plane = 0; plane < size; ++plane) elements[i * size + plane] = planes[plane * count + i];
  }
}

// Takes each byte for a row of eight bits.
std::uint64_t transpose_bits(std::uint64_t square) {
  const auto swap = [&](std::uint64_t mask, unsigned distance) {
    const std::uint64_t differences = (square ^ square >> distance) & mask;
    square ^= differences ^ differences << distance;
  };
  swap(0x00aa00aa00aa00aa, 7);
  swap(0x0000cccc0000cccc, 14);
  swap(0x00000000f0f0f0f0, 28);
  return square;
}

}  // namespace

void undo_shuffle(const std::byte* planes, std::size_t bytes, std::size_t size, std::byte* elements) {
  const std::size_t count = bytes / size;
  if (size == 2) {
    unshuffle(planes, count, std::integral_constant<std::size_t, 2>{}, elements);
  } else if (size == 4) {
    unshuffle(planes, count, std::integral_constant<std::size_t, 4>{}, elements);
  } else if (size == 8) {
    unshuffle(planes, count, std::integral_constant<std::size_t, 8>{}, elements);
  } else {
    unshuffle(planes, count, size, elements);
  }
  std::copy(planes + count * size, planes + bytes, elements + count * size);
}

void undo_bitshuffle(const std::byte* planes, std::size_t bytes, std::size_t size, std::byte* elements) {
  const std::size_t groups = bytes / size / 8;  // of eight elements, which share a byte in each plane
  for (std::size_t byte = 0; byte < size; ++byte) {
    for (std::size_t group = 0; group < groups; ++group) {
      std::uint64_t square = 0;
      for (std::size_t bit = 0; bit < 8; ++bit) {
        square |= std::to_integer<std::uint64_t>(planes[(8 * byte + bit) * groups + group]) << 8 * bit;
      }
      square = transpose_bits(square);
      for (std::size_t i = 0; i < 8; ++i) {
        elements[(8 * group + i) * size + byte] = static_cast<std::byte>(square >> 8 * i);
      }
    }
  }
  std::copy(planes + 8 * groups * size, planes + bytes, elements + 8 * groups * size);
}

}  // namespace tutti::io
