#include "io/formats/hdf5/filters.h"

#include <hdf5.h>
#include <lzf.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <limits>

namespace tutti::io::hdf5 {
namespace {

constexpr std::size_t kFormatsLargestChunk = std::numeric_limits<std::uint32_t>::max();

struct Outcome {
  std::size_t bytes;  // 0 on failure
  bool needs_room;
};

// Replaces the library's buffer by what `code(output, room)` makes of it, with more room until that fits.
template <class Code>
std::size_t recode(std::size_t room, std::size_t* buffer_bytes, void** buffer, Code code) {
  for (room = std::clamp<std::size_t>(room, 64, kFormatsLargestChunk);;
       room = std::min(2 * room, kFormatsLargestChunk)) {
    void* output = H5allocate_memory(room, true);
    if (output == nullptr) return 0;
    const Outcome outcome = code(output, room);
    if (outcome.bytes > 0) {
      std::swap(*buffer, output);
      *buffer_bytes = room;
    }
    H5free_memory(output);
    if (!outcome.needs_room || room == kFormatsLargestChunk) return outcome.bytes;
  }
}

std::size_t lzf_filter(unsigned flags, std::size_t count, const unsigned* parameters, std::size_t bytes,
                       std::size_t* buffer_bytes, void** buffer) {
  const bool decoding = (flags & H5Z_FLAG_REVERSE) != 0;
  const std::size_t chunk_bytes = decoding && count > 2 ? parameters[2] : 0;  // as h5py records it
  return recode(std::max(chunk_bytes, bytes), buffer_bytes, buffer, [&](void* output, std::size_t room) {
    errno = 0;
    const std::size_t made = (decoding ? lzf_decompress : lzf_compress)(*buffer, static_cast<unsigned>(bytes), output,
                                                                        static_cast<unsigned>(room));
    return Outcome{made, made == 0 && (!decoding || errno == E2BIG)};
  });
}

std::size_t zstd_filter(unsigned flags, std::size_t count, const unsigned* parameters, std::size_t bytes,
                        std::size_t* buffer_bytes, void** buffer) {
  const bool decoding = (flags & H5Z_FLAG_REVERSE) != 0;
  const std::size_t stated = decoding ? ZSTD_getFrameContentSize(*buffer, bytes) : ZSTD_compressBound(bytes);
  const int level = count > 0 ? static_cast<int>(parameters[0]) : ZSTD_CLEVEL_DEFAULT;
  return recode(
      stated <= kFormatsLargestChunk ? stated : bytes, buffer_bytes, buffer, [&](void* out, std::size_t room) {
        const std::size_t made =
            decoding ? ZSTD_decompress(out, room, *buffer, bytes) : ZSTD_compress(out, room, *buffer, bytes, level);
        return Outcome{ZSTD_isError(made) != 0 ? 0 : made, ZSTD_getErrorCode(made) == ZSTD_error_dstSize_tooSmall};
      });
}

}  // namespace

void register_filters() {
  const H5Z_class2_t lzf{H5Z_CLASS_T_VERS, kLzfFilter, 1, 1, "lzf", nullptr, nullptr, lzf_filter};
  const H5Z_class2_t zstd{H5Z_CLASS_T_VERS, kZstdFilter, 1, 1, "zstd", nullptr, nullptr, zstd_filter};
  H5Zregister(&lzf);
  H5Zregister(&zstd);
}

}  // namespace tutti::io::hdf5
