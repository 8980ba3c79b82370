#pragma once

#include <cstdint>

#include "io/formats/arrays/scalar.h"

namespace tutti::io {

// One step that a chunk went through on its way to the disk.
struct Filter {
  enum class Codec : std::uint8_t {
    other,  // only HDF5 can undo it
    shuffle,
    bitshuffle,
    bitshuffle_lz4,
    bitshuffle_zstd,
    zlib,
    gzip,
    lzf,
    zstd,
    bzip2,
    lzma,
    lz4,         // numcodecs': one block
    lz4_blocks,  // HDF5's
    blosc,
    blosc2,
    fletcher32,
    crc32c,
    crc32_first,
    adler32_first,
    delta,
    rescale  // a value is stored / scale + offset
  };

  Codec codec = Codec::other;
  unsigned element_bytes = 0;  // for the shuffles
  unsigned block = 0;          // bitshuffle's, in elements; 0 for its default
  Scalar stored = {};          // for delta and rescale, as are the rest
  Scalar decoded = {};
  double scale = 1;
  double offset = 0;
};

}  // namespace tutti::io
