#pragma once

#include "io/formats/codecs/decompressor.h"
#include "io/formats/codecs/scratch.h"

namespace tutti::io {

// Undoes a chunk's filters without its format's library, so that threads can do it side by side, each with a decoder of
// its own. Decoding throws Unreadable.
class ChunkDecoder {
 public:
  // What a chunk may take at any stage, since a filter can enlarge it. A decoder holds twice this.
  static std::size_t room_for(std::size_t chunk_bytes) { return chunk_bytes + chunk_bytes / 8 + 1024; }

  // Where the stored chunk goes before decoding, and where the decoded one lies after it.
  std::byte* reserve(std::size_t chunk_bytes);
  std::byte* make_room(std::size_t stored_bytes) { return current_.reserve(stored_bytes); }
  [[nodiscard]] std::byte* data() const { return current_.data(); }

  // Bit i of `skipped` says that filter i was not applied.
  void decode(std::span<const Filter> filters, std::uint32_t skipped, std::size_t stored_bytes,
              std::size_t chunk_bytes);

  // Gives the size, which is at most kLargestChunkBytes.
  std::size_t decode_any_size(std::span<const Filter> filters, std::size_t stored_bytes);

  // One more step: make(chunk, result) writes the `bytes` that take the chunk's place.
  template <class Make>
  void transform(std::size_t bytes, Make make) {
    make(data(), spare_.reserve(bytes));
    std::swap(current_, spare_);
  }

 private:
  // These give the new size, or kNoRoom.
  std::size_t undo(const Filter& filter, std::size_t bytes, std::size_t room);
  std::size_t undo_into(const Filter& filter, Bytes input, std::span<std::byte> output);
  std::size_t undo_lz4_blocks(Bytes input, std::span<std::byte> output);
  std::size_t undo_bitshuffle_blocks(const Filter& filter, Bytes input, std::span<std::byte> output);

  Scratch current_;
  Scratch spare_;
  Scratch block_;
  Decompressor decompressor_;
};

}  // namespace tutti::io
