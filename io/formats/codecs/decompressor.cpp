#include "io/formats/codecs/decompressor.h"

#include <blosc.h>
#include <bzlib.h>
#include <libdeflate.h>
#include <lz4.h>
#include <lzf.h>
#include <lzma.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <cerrno>

namespace tutti::io {
namespace {

using Room = std::span<std::byte>;

std::size_t outcome(bool succeeded, bool lacks_room, std::size_t made) {
  if (!succeeded && !lacks_room) throw_undecodable();
  return succeeded ? made : kNoRoom;
}

template <class Size, class Span>
Size size_as(Span bytes) {
  return static_cast<Size>(std::min<std::size_t>(bytes.size(), std::numeric_limits<Size>::max()));
}

std::size_t expand_lzf(Bytes input, Room output) {
  errno = 0;
  const unsigned made =
      lzf_decompress(input.data(), size_as<unsigned>(input), output.data(), size_as<unsigned>(output));
  return outcome(made > 0, errno == E2BIG, made);
}

std::size_t expand_bzip2(Bytes input, Room output) {
  auto made = size_as<unsigned>(output);
  auto* source = const_cast<char*>(reinterpret_cast<const char*>(input.data()));  // which it only reads
  const int status =
      BZ2_bzBuffToBuffDecompress(reinterpret_cast<char*>(output.data()), &made, source, size_as<unsigned>(input), 0, 0);
  return outcome(status == BZ_OK, status == BZ_OUTBUFF_FULL, made);
}

std::size_t expand_lzma(Bytes input, Room output) {
  std::uint64_t most_memory = std::uint64_t{1} << 30U;
  std::size_t taken = 0;
  std::size_t made = 0;
  const lzma_ret status =
      lzma_stream_buffer_decode(&most_memory, 0, nullptr, reinterpret_cast<const std::uint8_t*>(input.data()), &taken,
                                input.size(), reinterpret_cast<std::uint8_t*>(output.data()), &made, output.size());
  return outcome(status == LZMA_OK, status == LZMA_BUF_ERROR, made);
}

std::size_t expand_blosc(Bytes input, Room output) {
  std::size_t bytes = 0;
  if (blosc_cbuffer_validate(input.data(), input.size(), &bytes) < 0) throw_undecodable();
  if (bytes > output.size()) return kNoRoom;
  return outcome(std::cmp_equal(blosc_decompress_ctx(input.data(), output.data(), bytes, 1), bytes), false, bytes);
}

}  // namespace

Decompressor::Decompressor()
    : deflate_(libdeflate_alloc_decompressor(), libdeflate_free_decompressor), zstd_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
  if (!deflate_ || !zstd_) throw std::bad_alloc();
}

std::size_t Decompressor::expand(Filter::Codec codec, Bytes input, Room output) {
  using enum Filter::Codec;
  if (input.empty()) throw_undecodable();
  std::size_t made = 0;
  switch (codec) {
    case zlib:
    case gzip: {
      const libdeflate_result status = (codec == zlib ? libdeflate_zlib_decompress : libdeflate_gzip_decompress)(
          deflate_.get(), input.data(), input.size(), output.data(), output.size(), &made);
      return outcome(status == LIBDEFLATE_SUCCESS, status == LIBDEFLATE_INSUFFICIENT_SPACE, made);
    }
    case zstd:
      made = ZSTD_decompressDCtx(zstd_.get(), output.data(), output.size(), input.data(), input.size());
      return outcome(ZSTD_isError(made) == 0, ZSTD_getErrorCode(made) == ZSTD_error_dstSize_tooSmall, made);
    case lz4:
      made = ByteCursor(input).little(4);
      if (made > output.size()) return kNoRoom;
      expand_exactly(lz4, input.subspan(4), output.first(made));
      return made;
    case lzf:
      return expand_lzf(input, output);
    case bzip2:
      return expand_bzip2(input, output);
    case lzma:
      return expand_lzma(input, output);
    case blosc:
      return expand_blosc(input, output);
    default:
      throw_undecodable();
  }
}

void Decompressor::expand_exactly(Filter::Codec codec, Bytes input, Room output) {
  const std::size_t made =
      codec == Filter::Codec::lz4
          ? LZ4_decompress_safe(reinterpret_cast<const char*>(input.data()), reinterpret_cast<char*>(output.data()),
                                size_as<int>(input), size_as<int>(output))
          : expand(codec, input, output);
  if (made != output.size()) throw_undecodable();
}

}  // namespace tutti::io
