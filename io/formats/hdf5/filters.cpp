#include "io/formats/hdf5/filters.h"

#include <hdf5.h>
#include <lzf.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "io/formats/codecs/chunk_decoder.h"
#include "runtime/base/text.h"

namespace tutti::io::hdf5 {
namespace {

using Codec = Filter::Codec;

struct KnownFilter {
  int id;
  const char* name;
  Codec codec;
};

constexpr std::array kFilters{KnownFilter{H5Z_FILTER_DEFLATE, "gzip", Codec::zlib},
                              KnownFilter{H5Z_FILTER_SHUFFLE, "shuffle", Codec::shuffle},
                              KnownFilter{H5Z_FILTER_FLETCHER32, "fletcher32", Codec::fletcher32},
                              KnownFilter{H5Z_FILTER_SZIP, "szip", Codec::other},
                              KnownFilter{H5Z_FILTER_NBIT, "nbit", Codec::other},
                              KnownFilter{H5Z_FILTER_SCALEOFFSET, "scaleoffset", Codec::other},
                              KnownFilter{307, "bzip2", Codec::bzip2},
                              KnownFilter{kLzfFilter, "lzf", Codec::lzf},
                              KnownFilter{32001, "blosc", Codec::blosc},
                              KnownFilter{32004, "lz4", Codec::lz4_blocks},
                              KnownFilter{32008, "bitshuffle", Codec::bitshuffle},
                              KnownFilter{32013, "zfp", Codec::other},
                              KnownFilter{kZstdFilter, "zstd", Codec::zstd},
                              KnownFilter{32026, "blosc2", Codec::blosc2}};

bool can_encode(int id) { return id == kLzfFilter || id == kZstdFilter; }

// So that a program that uses HDF5 itself can go on writing these two. Gives 0 on failure.
std::size_t encode(int id, std::span<const unsigned> parameters, Bytes chunk, Scratch& output) {
  const std::size_t room = ChunkDecoder::room_for(chunk.size());
  if (id == kLzfFilter) {
    return lzf_compress(chunk.data(), static_cast<unsigned>(chunk.size()), output.reserve(room),
                        static_cast<unsigned>(room));
  }
  const int level = parameters.empty() ? ZSTD_CLEVEL_DEFAULT : static_cast<int>(parameters[0]);
  const std::size_t made = ZSTD_compress(output.reserve(room), room, chunk.data(), chunk.size(), level);
  return ZSTD_isError(made) != 0 ? 0 : made;
}

// Replaces the library's buffer. Gives 0 on failure.
std::size_t apply(int id, bool decodes, std::span<const unsigned> parameters, std::size_t bytes,
                  std::size_t* buffer_bytes, void** buffer) try {
  const Bytes input(static_cast<const std::byte*>(*buffer), bytes);
  ChunkDecoder decoder;
  Scratch encoded;
  if (decodes) {
    const Filter filter = filter_of(id, parameters);
    std::ranges::copy(input, decoder.make_room(bytes));
    bytes = decoder.decode_any_size({&filter, 1}, bytes);
  } else {
    bytes = can_encode(id) ? encode(id, parameters, input, encoded) : 0;
  }
  void* output = bytes > 0 ? H5allocate_memory(bytes, false) : nullptr;
  if (output == nullptr) return 0;
  H5free_memory(std::exchange(*buffer, std::memcpy(output, decodes ? decoder.data() : encoded.data(), bytes)));
  return *buffer_bytes = bytes;
} catch (const std::exception&) {
  return 0;
}

// The library does not tell a filter its own number.
template <std::size_t Index>
void register_filter() {
  constexpr KnownFilter kFilter = kFilters[Index];
  if (kFilter.id < H5Z_FILTER_RESERVED || kFilter.codec == Codec::other) return;
  const auto filter = [](unsigned flags, std::size_t count, const unsigned* parameters, std::size_t bytes,
                         std::size_t* buffer_bytes, void** buffer) {
    return apply(kFilters[Index].id, (flags & H5Z_FLAG_REVERSE) != 0, {parameters, count}, bytes, buffer_bytes, buffer);
  };
  const H5Z_class2_t about{H5Z_CLASS_T_VERS, kFilter.id, can_encode(kFilter.id) ? 1U : 0U, 1, kFilter.name, nullptr,
                           nullptr,          filter};
  H5Zregister(&about);
}

}  // namespace

Filter filter_of(int id, std::span<const unsigned> parameters) {
  const auto parameter = [&](std::size_t index) { return index < parameters.size() ? parameters[index] : 0; };
  const auto* known = std::ranges::find(kFilters, id, &KnownFilter::id);
  const Codec codec = known == kFilters.end() ? Codec::other : known->codec;
  if (codec != Codec::bitshuffle) return {codec, parameter(0)};
  const unsigned packer = parameter(4);
  return {packer == 2   ? Codec::bitshuffle_lz4
          : packer == 3 ? Codec::bitshuffle_zstd
                        : codec,
          parameter(2), parameter(3)};
}

std::string name_of_filter(int id) {
  const auto* known = std::ranges::find(kFilters, id, &KnownFilter::id);
  return known == kFilters.end() ? fmt::format("filter {}", id) : known->name;
}

void register_filters() {
  []<std::size_t... Index>(std::index_sequence<Index...>) { (register_filter<Index>(), ...); }
  (std::make_index_sequence<kFilters.size()>());
}

}  // namespace tutti::io::hdf5
