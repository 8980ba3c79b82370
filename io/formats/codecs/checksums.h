#pragma once

#include <optional>

#include "io/formats/arrays/filter.h"
#include "io/formats/codecs/bytes.h"

namespace tutti::io {

// With Castagnoli's polynomial, which neither zlib nor libdeflate has.
std::uint32_t crc32c_of(Bytes data);

bool is_checksum(Filter::Codec codec);

// Nothing if it is wrong.
std::optional<Bytes> without_checksum(Filter::Codec codec, Bytes stored);

}  // namespace tutti::io
