#include "io/formats/codecs/blosc2.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "io/formats/arrays/box.h"
#include "io/formats/codecs/scratch.h"
#include "io/formats/codecs/shuffle.h"

namespace tutti::io {
namespace {

[[noreturn]] void throw_unknown_feature() {
  throw Unreadable(
      "a Blosc2 chunk uses a dictionary or a plugin, which Tutti lacks; store it with Blosc2's own codecs");
}

// A header, the starts of its blocks, and for each block one stream, or one for each byte of an element.
class Blosc2Chunk {
 public:
  Blosc2Chunk(Bytes stored, Decompressor& decompressor) : stored_(stored), decompressor_(decompressor) {
    ByteCursor header(stored, 2);
    flags_ = header.little(1);
    element_bytes_ = header.little(1);
    bytes_ = header.little(4);
    block_bytes_ = header.little(4);
    header.take(4);
    filters_ = header.take(kFilterSlots);
    header.take(2);
    filter_settings_ = header.take(kFilterSlots);
    more_flags_ = header.big(2);
    if ((flags_ & kLongHeader) != kLongHeader || element_bytes_ == 0 || block_bytes_ == 0) throw_undecodable();
  }

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  void expand(std::byte* output) {
    constexpr std::uint64_t kZeros = 0x10;
    ByteCursor body(stored_, kHeaderBytes);
    if (more_flags_ == kZeros) {
      std::fill_n(output, bytes_, std::byte{});
    } else if (more_flags_ != 0) {
      throw_unknown_feature();
    } else if ((flags_ & kCopied) != 0) {
      std::ranges::copy(body.take(bytes_), output);
    } else {
      for (std::size_t start = 0; start < bytes_; start += block_bytes_) {
        const std::span block(output + start, std::min(block_bytes_, bytes_ - start));
        expand_block(ByteCursor(stored_, body.little(4)), block);
        undo_filters(block, output);
      }
    }
  }

 private:
  static constexpr std::size_t kHeaderBytes = 32;
  static constexpr std::size_t kFilterSlots = 6;
  static constexpr std::uint64_t kLongHeader = 0x05;
  static constexpr std::uint64_t kCopied = 0x02;
  static constexpr std::uint64_t kUnsplit = 0x10;

  void expand_block(ByteCursor cursor, std::span<std::byte> block) {
    const std::size_t streams = (flags_ & kUnsplit) != 0 || block.size() < block_bytes_ ? 1 : element_bytes_;
    if (block.size() % streams != 0) throw_undecodable();
    for (std::size_t length = block.size() / streams; !block.empty(); block = block.subspan(length)) {
      const auto size = static_cast<std::int32_t>(cursor.little(4));
      if (size <= 0) {  // a run of one byte
        if (size < -255 || (size < 0 && cursor.little(1) != 1)) throw_undecodable();
        std::ranges::fill(block.first(length), static_cast<std::byte>(-size));
      } else if (std::cmp_equal(size, length)) {
        std::ranges::copy(cursor.take(length), block.begin());
      } else {
        expand_stream(cursor.take(size), block.first(length));
      }
    }
  }

  void expand_stream(Bytes stream, std::span<std::byte> output) {
    using enum Filter::Codec;
    constexpr std::array kCodecs{blosc, lz4, other, zlib, zstd, other, other, other};
    const Filter::Codec codec = kCodecs.at(flags_ >> 5U);
    if (codec == other) throw_unknown_feature();
    decompressor_.expand_exactly(codec, codec == blosc ? as_blosc1(stream, output.size()) : stream, output);
  }

  // BloscLZ is the same in both versions, but the first one's library takes only whole chunks.
  Bytes as_blosc1(Bytes stream, std::size_t length) {
    constexpr std::size_t kStart = 24;
    constexpr std::size_t kVersionsFlagsAndSize = 0x01'10'01'02;
    const std::size_t size = kStart + stream.size();
    std::byte* place = spare_.reserve(size);
    for (const std::size_t word : {kVersionsFlagsAndSize, length, length, size, kStart - 4, stream.size()}) {
      for (unsigned shift = 0; shift < 32; shift += 8) *place++ = static_cast<std::byte>(word >> shift);
    }
    std::ranges::copy(stream, place);
    return {spare_.data(), size};
  }

  void undo_filters(std::span<std::byte> block, const std::byte* first_block) {
    enum : std::uint8_t { none, shuffle, bitshuffle, delta, truncation };
    for (std::size_t slot = kFilterSlots; slot-- > 0;) {
      const auto filter = std::to_integer<std::uint8_t>(filters_[slot]);
      if (filter == none || filter == truncation) continue;
      if (filter > truncation || filter_settings_[slot] != std::byte{}) throw_unknown_feature();
      if (filter == delta) {
        undo_delta(block, first_block);
        continue;
      }
      std::ranges::copy(block, spare_.reserve(block.size()));
      (filter == shuffle ? undo_shuffle : undo_bitshuffle)(spare_.data(), block.size(), element_bytes_, block.data());
    }
  }

  // In the first block, each word differs from the one before. Any other block differs from the first.
  void undo_delta(std::span<std::byte> block, const std::byte* first_block) const {
    const std::size_t word = element_bytes_ % 8 == 0                      ? 8
                             : element_bytes_ == 2 || element_bytes_ == 4 ? element_bytes_
                                                                          : 1;
    const std::size_t lag = block.data() == first_block ? word : 0;
    for (std::size_t i = lag; i < block.size() - block.size() % word; ++i) block[i] ^= first_block[i - lag];
  }

  Bytes stored_;
  Decompressor& decompressor_;
  std::uint64_t flags_;
  std::uint64_t more_flags_;
  std::size_t element_bytes_;
  std::size_t bytes_;
  std::size_t block_bytes_;
  Bytes filters_;
  Bytes filter_settings_;
  Scratch spare_;
};

// A frame with the layer "b2nd" holds an array in blocks, which are padded at its edges. Gives those as its `chunk`.
std::optional<StoredArray> find_blocks(Bytes header, std::size_t padded_bytes) {
  const std::string_view text(reinterpret_cast<const char*>(header.data()), header.size());
  constexpr std::string_view kKey = "\244b2nd\322";
  const std::size_t key = text.find(kKey);
  if (key == std::string_view::npos) return std::nullopt;
  ByteCursor layer(header, ByteCursor(header, key + kKey.size()).big(4) + 7);
  const std::size_t axes = layer.big(1);
  const auto take_shape = [&](std::size_t width) {
    Shape shape(axes);
    layer.take(1);
    for (std::int64_t& extent : shape) {
      extent = static_cast<std::int64_t>(big_endian(layer.take(1 + width).last(width)));
      if (extent < 1 || extent > kLargestChunkBytes) throw_undecodable();
    }
    return shape;
  };
  StoredArray array;
  array.shape = take_shape(8);
  if (axes > kMostAxes || take_shape(4) != array.shape) throw_undecodable();
  array.chunk = take_shape(4);
  array.record.bytes = static_cast<std::int64_t>(padded_bytes);
  for (std::size_t axis = 0; axis < axes; ++axis) {
    const std::int64_t padded = round_up(array.shape[axis], array.chunk[axis]);
    if (array.record.bytes < padded || array.record.bytes % padded != 0) throw_undecodable();
    array.record.bytes /= padded;
  }
  return array;
}

}  // namespace

std::size_t expand_blosc2(Bytes frame, std::span<std::byte> output, Decompressor& decompressor) {
  const Bytes magic = ByteCursor(frame, 2).take(7);
  if (std::string_view(reinterpret_cast<const char*>(magic.data()), magic.size()) != "b2frame") throw_undecodable();
  ByteCursor body(frame);
  const Bytes header = body.take(ByteCursor(frame, 0x0b).big(4));
  const std::size_t padded_bytes = ByteCursor(header, 0x1e).big(8);
  const Bytes chunks = body.take(ByteCursor(header, 0x27).big(8));
  if (padded_bytes == 0 || std::cmp_greater(padded_bytes, kLargestChunkBytes)) throw_undecodable();
  const std::optional<StoredArray> array = find_blocks(header, padded_bytes);
  const std::size_t bytes = array ? bytes_of(*array, whole(*array)) : padded_bytes;
  if (bytes > output.size()) return kNoRoom;

  // The index has the chunk's offset, or says that it is all zeros.
  std::array<std::byte, 8> entry{};
  Blosc2Chunk index(body.rest(), decompressor);
  if (index.bytes() != entry.size()) throw_undecodable();
  index.expand(entry.data());
  if (entry.back() == std::byte{0x81}) {
    std::ranges::fill(output.first(bytes), std::byte{});
    return bytes;
  }

  Blosc2Chunk chunk(ByteCursor(chunks, little_endian(entry)).rest(), decompressor);
  if (chunk.bytes() != padded_bytes) throw_undecodable();
  Scratch padded;
  chunk.expand(array ? padded.reserve(padded_bytes) : output.data());
  if (!array) return bytes;
  const Box all = whole(*array);
  const std::byte* values = padded.data();
  for_each_chunk(*array, all, [&](const Box& block) {
    for_each_common_run(*array, block, all, [&](std::int64_t source, std::int64_t target, std::int64_t count) {
      std::copy_n(values + source, count, &output[target]);
    });
    values += array->chunk_bytes();
  });
  return bytes;
}

}  // namespace tutti::io
