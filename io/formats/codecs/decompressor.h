#pragma once

#include <memory>

#include "io/formats/arrays/filter.h"
#include "io/formats/codecs/bytes.h"

struct libdeflate_decompressor;
struct ZSTD_DCtx_s;

namespace tutti::io {

// The compression libraries, with the state that they keep for one thread.
class Decompressor {
 public:
  Decompressor();

  // For zlib, gzip, lzf, zstd, bzip2, lzma, lz4 and blosc. Gives the size made, or kNoRoom. Throws Unreadable.
  std::size_t expand(Filter::Codec codec, Bytes input, std::span<std::byte> output);

  // Inside a container that knows the size. `lz4` is then a bare block.
  void expand_exactly(Filter::Codec codec, Bytes input, std::span<std::byte> output);

 private:
  std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> deflate_;
  std::unique_ptr<ZSTD_DCtx_s, std::size_t (*)(ZSTD_DCtx_s*)> zstd_;
};

}  // namespace tutti::io
