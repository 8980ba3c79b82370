#pragma once

#include <optional>

#include "io/formats/arrays/filter.h"
#include "io/formats/codecs/bytes.h"

namespace tutti::io {

bool is_checksum(Filter::Codec codec);

// Nothing if it is wrong.
std::optional<Bytes> without_checksum(Filter::Codec codec, Bytes stored);

}  // namespace tutti::io
