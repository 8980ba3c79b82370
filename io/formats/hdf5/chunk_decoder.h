#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

struct libdeflate_decompressor;
struct ZSTD_DCtx_s;

namespace tutti::io::hdf5 {

struct Filter {
  int id = 0;
  unsigned parameter = 0;  // its first; for shuffle, the size of an element
};

// Memory that only grows, and takes no pages until it is written.
class Scratch {
 public:
  // Forgets the content if it must grow.
  std::byte* reserve(std::size_t bytes);
  [[nodiscard]] std::byte* data() const { return memory_.get(); }

 private:
  struct Deleter {
    void operator()(std::byte* memory) const { ::operator delete(memory); }
  };

  std::unique_ptr<std::byte, Deleter> memory_;
  std::size_t bytes_ = 0;
};

// Undoes a chunk's filters without HDF5, so that threads can do it side by side, each with a decoder of its own.
class ChunkDecoder {
 public:
  ChunkDecoder();

  static bool knows(const Filter& filter);

  // What a chunk may take at any stage, since a filter can enlarge it. A decoder holds twice this.
  static std::size_t room_for(std::size_t chunk_bytes) { return chunk_bytes + chunk_bytes / 8 + 1024; }

  // Where the stored chunk goes before decode(), and where the decoded one lies after it.
  std::byte* reserve(std::size_t chunk_bytes);
  [[nodiscard]] std::byte* data() const { return current_.data(); }

  // Bit i of `skipped` says that filter i was not applied. Gives what is wrong with the chunk, or null.
  const char* decode(std::span<const Filter> filters, std::uint32_t skipped, std::size_t stored_bytes,
                     std::size_t chunk_bytes);

 private:
  // Into the spare buffer. Gives the new size, or 0.
  std::size_t undo(const Filter& filter, std::size_t bytes, std::size_t room);

  Scratch current_;
  Scratch spare_;
  std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> deflate_;
  std::unique_ptr<ZSTD_DCtx_s, std::size_t (*)(ZSTD_DCtx_s*)> zstd_;
};

}  // namespace tutti::io::hdf5
