#include "io/formats/codecs/chunk_decoder.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "io/formats/arrays/stored_array.h"
#include "io/formats/codecs/blosc2.h"
#include "io/formats/codecs/checksums.h"
#include "io/formats/codecs/shuffle.h"

namespace tutti::io {
namespace {

using Codec = Filter::Codec;

[[noreturn]] void throw_wrong_size() { throw Unreadable("a chunk has the wrong size"); }

// As NumPy does it: a running sum has the decoded type.
std::size_t undo_arithmetic(const Filter& filter, Bytes input, std::span<std::byte> output) {
  const std::size_t count = input.size() / filter.stored.bytes;
  if (count * filter.decoded.bytes > output.size()) return kNoRoom;
  const bool is_exact = filter.stored.kind != Scalar::Kind::floating && filter.decoded.kind != Scalar::Kind::floating &&
                        filter.scale == 1 && filter.offset == 0;
  const bool sums = filter.codec == Codec::delta;
  std::uint64_t whole = 0;
  double sum = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const std::byte* stored = &input[i * filter.stored.bytes];
    std::byte* decoded = &output[i * filter.decoded.bytes];
    if (is_exact) {
      whole = (sums ? whole : 0) + integer_at(filter.stored, stored);
      store(filter.decoded, static_cast<std::int64_t>(whole), decoded);
      continue;
    }
    double value = 0;
    widen(filter.stored, stored, 0, 1, &value);
    store(filter.decoded, sums ? sum + value : value / filter.scale + filter.offset, decoded);
    if (sums) widen(filter.decoded, decoded, 0, 1, &sum);
  }
  return count * filter.decoded.bytes;
}

}  // namespace

std::byte* ChunkDecoder::reserve(std::size_t chunk_bytes) {
  spare_.reserve(room_for(chunk_bytes));
  return current_.reserve(room_for(chunk_bytes));
}

void ChunkDecoder::decode(std::span<const Filter> filters, std::uint32_t skipped, std::size_t stored_bytes,
                          std::size_t chunk_bytes) {
  std::size_t bytes = stored_bytes;
  for (std::size_t index = filters.size(); index-- > 0;) {
    if (index < 32 && (skipped >> index & 1U) != 0) continue;
    bytes = undo(filters[index], bytes, room_for(chunk_bytes));
    if (bytes == kNoRoom) throw_undecodable();
  }
  if (bytes != chunk_bytes) throw_wrong_size();
}

std::size_t ChunkDecoder::decode_any_size(std::span<const Filter> filters, std::size_t stored_bytes) {
  std::size_t bytes = stored_bytes;
  for (const Filter& filter : filters | std::views::reverse) {
    std::size_t made = kNoRoom;
    for (std::size_t room = room_for(2 * bytes), most = kLargestChunkBytes; made == kNoRoom; room *= 4) {
      made = undo(filter, bytes, std::min(room, most));
      if (made == kNoRoom && room >= most) throw_wrong_size();
    }
    bytes = made;
  }
  return bytes;
}

std::size_t ChunkDecoder::undo(const Filter& filter, std::size_t bytes, std::size_t room) {
  if (filter.codec == Codec::shuffle && filter.element_bytes <= 1) return bytes;
  if (is_checksum(filter.codec)) {
    const std::optional<Bytes> checked = without_checksum(filter.codec, {data(), bytes});
    if (!checked) throw Unreadable("a chunk's checksum is wrong");
    if (checked->data() != data()) std::memmove(data(), checked->data(), checked->size());
    return checked->size();
  }
  const std::size_t made = undo_into(filter, {data(), bytes}, {spare_.reserve(room), room});
  if (made != kNoRoom) std::swap(current_, spare_);
  return made;
}

std::size_t ChunkDecoder::undo_into(const Filter& filter, Bytes input, std::span<std::byte> output) {
  switch (filter.codec) {
    case Codec::shuffle:
      if (input.size() > output.size()) return kNoRoom;
      undo_shuffle(input.data(), input.size(), filter.element_bytes, output.data());
      return input.size();
    case Codec::bitshuffle:
    case Codec::bitshuffle_lz4:
    case Codec::bitshuffle_zstd:
      return undo_bitshuffle_blocks(filter, input, output);
    case Codec::lz4_blocks:
      return undo_lz4_blocks(input, output);
    case Codec::blosc2:
      return expand_blosc2(input, output, decompressor_);
    case Codec::delta:
    case Codec::rescale:
      return undo_arithmetic(filter, input, output);
    default:
      return decompressor_.expand(filter.codec, input, output);
  }
}

std::size_t ChunkDecoder::undo_lz4_blocks(Bytes input, std::span<std::byte> output) {
  ByteCursor cursor(input);
  const std::size_t bytes = cursor.big(8);
  const std::size_t block_bytes = cursor.big(4);
  if (bytes > output.size()) return kNoRoom;
  for (std::size_t start = 0; start < bytes; start += block_bytes) {
    const std::span block = output.subspan(start, std::min(block_bytes, bytes - start));
    const Bytes stored = cursor.take(cursor.big(4));
    if (stored.size() == block.size()) {
      std::ranges::copy(stored, block.begin());
    } else {
      decompressor_.expand_exactly(Codec::lz4, stored, block);
    }
  }
  return bytes;
}

// Blocks hold whole groups of eight elements. What is left after the last group is stored as it is.
std::size_t ChunkDecoder::undo_bitshuffle_blocks(const Filter& filter, Bytes input, std::span<std::byte> output) {
  const std::size_t size = filter.element_bytes;
  if (size == 0) throw_undecodable();
  const bool is_compressed = filter.codec != Codec::bitshuffle;
  ByteCursor cursor(input);
  const std::size_t bytes = is_compressed ? cursor.big(8) : input.size();
  std::size_t block_bytes = is_compressed ? cursor.big(4) : filter.block * size;
  if (block_bytes == 0) block_bytes = std::max<std::size_t>(8192 / size / 8 * 8, 128) * size;
  if (block_bytes % (8 * size) != 0) throw_undecodable();
  if (bytes > output.size()) return kNoRoom;

  const std::size_t shuffled = bytes - bytes % (8 * size);
  for (std::size_t start = 0; start < shuffled; start += block_bytes) {
    const std::size_t length = std::min(block_bytes, shuffled - start);
    const Bytes stored = cursor.take(is_compressed ? cursor.big(4) : length);
    if (is_compressed) {
      decompressor_.expand_exactly(filter.codec == Codec::bitshuffle_lz4 ? Codec::lz4 : Codec::zstd, stored,
                                   {block_.reserve(length), length});
    }
    undo_bitshuffle(is_compressed ? block_.data() : stored.data(), length, size, &output[start]);
  }
  std::ranges::copy(cursor.take(bytes - shuffled), output.data() + shuffled);
  return bytes;
}

}  // namespace tutti::io
