#include "io/formats/codecs/checksums.h"

#include <libdeflate.h>

#include <algorithm>
#include <array>

namespace tutti::io {
namespace {

// Fletcher's two sums run over big-endian 16-bit words, and follow the data as little-endian ones.
bool fletcher32_holds(const std::byte* data, std::size_t bytes) {
  constexpr std::uint64_t kModulus = 65535;
  constexpr std::size_t kBytesBeforeOverflow = std::size_t{1} << 20U;
  const auto at = [&](std::size_t i) { return std::to_integer<std::uint64_t>(data[i]); };
  std::uint64_t low = 0;
  std::uint64_t high = 0;
  for (std::size_t start = 0; start < bytes; start += kBytesBeforeOverflow) {
    for (std::size_t i = start; i < std::min(bytes, start + kBytesBeforeOverflow); i += 2) {
      low += at(i) << 8U | (i + 1 < bytes ? at(i + 1) : 0);
      high += low;
    }
    low %= kModulus;
    high %= kModulus;
  }
  const auto stored = [&](std::size_t i) { return (at(i) | at(i + 1) << 8U) % kModulus; };
  return stored(bytes) == low && stored(bytes + 2) == high;
}

}  // namespace

// Table n is for a byte that n others follow.
std::uint32_t crc32c_of(Bytes data) {
  constexpr std::size_t kStep = 8;
  static constexpr auto kRemainders = [] {
    std::array<std::array<std::uint32_t, 256>, kStep> tables{};
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      std::uint32_t sum = byte;
      for (auto& table : tables) {
        for (int bit = 0; bit < 8; ++bit) sum = sum >> 1U ^ (sum & 1U) * 0x82f63b78U;
        table[byte] = sum;
      }
    }
    return tables;
  }();
  std::uint32_t sum = ~0U;
  for (; data.size() >= kStep; data = data.subspan(kStep)) {
    const std::uint64_t word = little_endian(data.first<kStep>()) ^ std::exchange(sum, 0);
    for (std::size_t i = 0; i < kStep; ++i) sum ^= kRemainders[kStep - 1 - i][word >> 8 * i & 255U];
  }
  for (const std::byte each : data)
    sum = sum >> 8U ^ kRemainders[0][(sum ^ std::to_integer<std::uint32_t>(each)) & 255U];
  return ~sum;
}

bool is_checksum(Filter::Codec codec) {
  using enum Filter::Codec;
  return codec == fletcher32 || codec == crc32c || codec == crc32_first || codec == adler32_first;
}

std::optional<Bytes> without_checksum(Filter::Codec codec, Bytes stored) {
  using enum Filter::Codec;
  constexpr std::size_t kSumBytes = 4;
  if (stored.size() <= kSumBytes) return std::nullopt;
  const bool is_first = codec == crc32_first || codec == adler32_first;
  const Bytes data = stored.subspan(is_first ? kSumBytes : 0, stored.size() - kSumBytes);
  if (codec == fletcher32) return fletcher32_holds(data.data(), data.size()) ? std::optional(data) : std::nullopt;
  const std::uint32_t sum = codec == crc32c        ? crc32c_of(data)
                            : codec == crc32_first ? libdeflate_crc32(0, data.data(), data.size())
                                                   : libdeflate_adler32(1, data.data(), data.size());
  const Bytes expected = is_first ? stored.first(kSumBytes) : stored.last(kSumBytes);
  return sum == little_endian(expected) ? std::optional(data) : std::nullopt;
}

}  // namespace tutti::io
