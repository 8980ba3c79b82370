#include "io/formats/hdf5/chunk_decoder.h"

#include <hdf5.h>
#include <libdeflate.h>
#include <lzf.h>
#include <zstd.h>

#include <algorithm>
#include <array>

#include "io/formats/hdf5/filters.h"

namespace tutti::io::hdf5 {
namespace {

// The shuffle filter stores all first bytes of the elements, then all second bytes, and so on.
template <class Size>
void unshuffle(const std::byte* __restrict planes, std::size_t count, Size size, std::byte* __restrict elements) {
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t plane = 0; plane < size; ++plane) elements[i * size + plane] = planes[plane * count + i];
  }
}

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

// Fletcher's two sums run over big-endian 16-bit words, and follow the data as little-endian ones.
bool checksum_holds(const std::byte* data, std::size_t bytes) {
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

std::byte* Scratch::reserve(std::size_t bytes) {
  if (bytes > bytes_) {
    memory_.reset();
    bytes_ = 0;
    memory_.reset(static_cast<std::byte*>(::operator new(bytes)));
    bytes_ = bytes;
  }
  return data();
}

ChunkDecoder::ChunkDecoder()
    : deflate_(libdeflate_alloc_decompressor(), libdeflate_free_decompressor), zstd_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
  if (!deflate_ || !zstd_) throw std::bad_alloc();
}

bool ChunkDecoder::knows(const Filter& filter) {
  constexpr std::array kKnown{H5Z_FILTER_DEFLATE, H5Z_FILTER_SHUFFLE, H5Z_FILTER_FLETCHER32, kLzfFilter, kZstdFilter};
  return std::ranges::find(kKnown, filter.id) != kKnown.end();
}

std::byte* ChunkDecoder::reserve(std::size_t chunk_bytes) {
  spare_.reserve(room_for(chunk_bytes));
  return current_.reserve(room_for(chunk_bytes));
}

const char* ChunkDecoder::decode(std::span<const Filter> filters, std::uint32_t skipped, std::size_t stored_bytes,
                                 std::size_t chunk_bytes) {
  constexpr std::size_t kChecksumBytes = 4;
  std::size_t bytes = stored_bytes;
  for (std::size_t index = filters.size(); index-- > 0;) {
    const Filter& filter = filters[index];
    if ((skipped >> index & 1U) != 0 || (filter.id == H5Z_FILTER_SHUFFLE && filter.parameter <= 1)) continue;
    if (filter.id == H5Z_FILTER_FLETCHER32) {
      if (bytes <= kChecksumBytes || !checksum_holds(data(), bytes - kChecksumBytes))
        return "a chunk's checksum is wrong";
      bytes -= kChecksumBytes;
      continue;
    }
    bytes = undo(filter, bytes, room_for(chunk_bytes));
    if (bytes == 0) return "a chunk does not decompress";
    std::swap(current_, spare_);
  }
  return bytes == chunk_bytes ? nullptr : "a chunk has the wrong size";
}

std::size_t ChunkDecoder::undo(const Filter& filter, std::size_t bytes, std::size_t room) {
  std::size_t made = 0;
  switch (filter.id) {
    case H5Z_FILTER_SHUFFLE:
      undo_shuffle(data(), bytes, filter.parameter, spare_.data());
      return bytes;
    case H5Z_FILTER_DEFLATE:
      return libdeflate_zlib_decompress(deflate_.get(), data(), bytes, spare_.data(), room, &made) == LIBDEFLATE_SUCCESS
                 ? made
                 : 0;
    case kLzfFilter:
      return lzf_decompress(data(), static_cast<unsigned>(bytes), spare_.data(), static_cast<unsigned>(room));
    default:
      made = ZSTD_decompressDCtx(zstd_.get(), spare_.data(), room, data(), bytes);
      return ZSTD_isError(made) != 0 ? 0 : made;
  }
}

}  // namespace tutti::io::hdf5
