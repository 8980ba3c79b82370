#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "io/formats/arrays/plain_file.h"

namespace tutti::io {

using Bytes = std::span<const std::byte>;

// In place of the size that a codec made, if that did not fit.
inline constexpr std::size_t kNoRoom = std::numeric_limits<std::size_t>::max();

[[noreturn]] inline void throw_undecodable() { throw Unreadable("a chunk does not decompress"); }

// Takes a chunk apart, and throws Unreadable rather than pass its end.
class ByteCursor {
 public:
  explicit ByteCursor(Bytes bytes, std::size_t start = 0) : rest_(bytes) { take(start); }

  Bytes take(std::size_t count) {
    if (count > rest_.size()) throw_undecodable();
    return std::exchange(rest_, rest_.subspan(count)).first(count);
  }
  std::uint64_t big(std::size_t count) { return big_endian(take(count)); }
  std::uint64_t little(std::size_t count) { return little_endian(take(count)); }
  [[nodiscard]] Bytes rest() const { return rest_; }

 private:
  Bytes rest_;
};

}  // namespace tutti::io
