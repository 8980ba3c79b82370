#pragma once

#include <list>
#include <optional>
#include <string>

#include "io/formats/arrays/box.h"
#include "io/formats/arrays/plain_file.h"
#include "io/formats/codecs/chunk_decoder.h"

namespace tutti::io::zarr {

// One thread's way to the chunks of Zarr arrays. It keeps the last shard open. Failures throw Unreadable.
class ChunkReader {
 public:
  ChunkReader();

  // Puts the stored chunk into the decoder, and gives its size. Nothing if the chunk was left out.
  std::optional<std::size_t> fetch(const StoredArray& array, const Box& chunk, ChunkDecoder& decoder);

  // Leaves the records of what was fetched in the decoder, in C's order.
  void decode(const StoredArray& array, std::optional<std::size_t> stored_bytes, ChunkDecoder& decoder);

  // Frees what the records of counted texts point to. Gives whether there was any.
  bool release_texts() {
    const bool had_any = !texts_.empty();
    texts_.clear();
    return had_any;
  }

  void close();

 private:
  void open_file_of(const StoredArray& array, const Box& chunk);
  void read_index(const StoredArray& array);
  [[nodiscard]] std::optional<Range> find_in_shard(const StoredArray& array, const Box& chunk) const;
  void point_at_texts(const StoredArray& array, std::size_t bytes, ChunkDecoder& decoder);
  [[nodiscard]] Unreadable naming_file(const StoredArray& array, const Unreadable& error) const;

  std::string path_;
  std::string open_path_;  // of the shard whose index is held
  PlainFile file_;
  std::int64_t file_bytes_ = 0;
  Scratch index_;
  std::list<std::string> texts_;  // a chunk's, each with a closing zero
};

}  // namespace tutti::io::zarr
