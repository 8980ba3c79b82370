#pragma once

#include <optional>
#include <span>

#include "io/formats/arrays/box.h"
#include "io/formats/hdf5/library.h"

namespace tutti::io::hdf5 {

// One thread's open dataset. It takes the Lock itself.
class DatasetReader {
 public:
  // Unless it is in the file that is open, close() comes first. `array` must outlast the reads.
  void open(const StoredArray& array);
  void close();

  // 0 if it was never written, and also if the file is damaged, which read() then shows.
  [[nodiscard]] std::size_t stored_bytes_of(const Box& chunk) const;

  // Gives the filters that were skipped, or nothing if it fails.
  [[nodiscard]] std::optional<std::uint32_t> read_stored_chunk(const Box& chunk,
                                                               std::span<std::byte> destination) const;

  // Through the library's filters and conversions. What lies beyond the dataset is zeros. Throws Unreadable.
  void read(const Box& in_memory, std::byte* destination) const;

  // What read() allocated for texts and ragged rows.
  static void release(const std::byte* pointers, std::int64_t stride, std::int64_t count);

 private:
  // Needs a Lock for as long as it lives.
  [[nodiscard]] Handle dataset() const;

  const StoredArray* array_ = nullptr;
  Handle file_;
  Handle dataset_;  // empty if it is opened for each read
  Handle memory_type_;
};

}  // namespace tutti::io::hdf5
