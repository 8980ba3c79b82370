#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "io/formats/reader/array_reader.h"

namespace tutti::io {

// A box of a stored array, decoded, with copies of the texts and ragged rows that it points to.
class Piece {
 public:
  // Reads it, unless another thread has. Throws what the reader throws.
  void load(ArrayReader& reader, const StoredArray& array, const Box& box, std::optional<std::size_t> row_axis);

  // These start at the record, not at its member.
  [[nodiscard]] const Values& records() const { return records_; }

 private:
  friend class PieceCache;

  void keep_pointed(const StoredArray& array, std::int64_t records);

  std::mutex loading_;
  bool is_loaded_ = false;
  Values records_;
  Holes holes_;
  Scratch memory_;
  std::vector<std::byte> marks_;
  std::vector<std::byte> pointed_;
  std::size_t room_ = 0;     // of `memory_`
  std::size_t counted_ = 0;  // against the cache's capacity
};

// The pieces that were last used, for all of a rank's threads and fields. This is how overlapping windows and patches
// share decoded chunks.
class PieceCache {
 public:
  struct Key {
    std::uint64_t array;  // and the shape of its pieces
    std::int64_t piece;

    bool operator==(const Key&) const = default;
  };

  // What keeping a piece takes, besides its values.
  static constexpr std::size_t kOverhead = 768;

  // A piece has at most `most_frames`. Those in use stay, even beyond `capacity` bytes.
  PieceCache(std::size_t capacity, std::int64_t most_frames) : capacity_(capacity), most_frames_(most_frames) {}

  [[nodiscard]] std::int64_t most_frames() const { return most_frames_; }

  // Loaded, with `reader` if need be. Null if another thread is loading it, unless this one `waits`.
  std::shared_ptr<const Piece> get(Key key, ArrayReader& reader, const StoredArray& array, const Box& box,
                                   std::optional<std::size_t> row_axis, bool waits);

 private:
  struct Hash {
    std::size_t operator()(Key key) const { return key.array + static_cast<std::uint64_t>(key.piece); }
  };
  using Entries = std::list<std::pair<Key, std::shared_ptr<Piece>>>;

  std::shared_ptr<Piece> find_or_add(Key key, std::size_t bytes);

  std::size_t capacity_;
  std::int64_t most_frames_;
  std::mutex mutex_;
  std::size_t bytes_ = 0;
  Entries entries_;  // the latest last
  std::unordered_map<Key, Entries::iterator, Hash> index_;
};

}  // namespace tutti::io
