#include <array>
#include <map>

#include "io/import/arrays/array_header.h"
#include "runtime/base/error.h"

namespace tutti::io {

// Two zero bytes, a type code, the number of axes, their 32-bit lengths, then the values; all big-endian.
ArrayHeader read_idx_header(ByteSource& source) {
  const std::map<int, StoredType> types{{0x08, StoredType::of<std::uint8_t>()}, {0x09, StoredType::of<std::int8_t>()},
                                        {0x0B, StoredType::of<std::int16_t>()}, {0x0C, StoredType::of<std::int32_t>()},
                                        {0x0D, StoredType::of<float>()},        {0x0E, StoredType::of<double>()}};
  std::array<std::uint8_t, 4> word{};
  if (source.read(word.data(), word.size()) != word.size() || word[0] != 0 || word[1] != 0 ||
      !types.contains(word[2]) || word[3] < 1 || word[3] > 32) {
    reject("{} is not an IDX file: it does not start with the format's magic number", source.label());
  }
  ArrayHeader header{.shape = Shape(word[3]), .type = types.at(word[2]), .is_big_endian = true};
  for (std::int64_t& extent : header.shape) {
    source.read_exactly(word.data(), word.size());
    for (const std::uint8_t byte : word) extent = extent * 256 + byte;
  }
  return header;
}

}  // namespace tutti::io
