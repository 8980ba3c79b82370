#pragma once

#include "io/formats/codecs/decompressor.h"

namespace tutti::io {

// What HDF5's Blosc2 filter stores: a frame with one chunk. Debian 12 has no Blosc2 library, so this takes the frame
// apart and leaves the streams in it to the codecs' libraries. Gives the size made, or kNoRoom. Throws Unreadable.
std::size_t expand_blosc2(Bytes frame, std::span<std::byte> output, Decompressor& decompressor);

}  // namespace tutti::io
