#pragma once

#include <string>
#include <vector>

#include "io/samples/part.h"

namespace tutti::io {

inline constexpr std::int64_t kLargestSampleBytes = std::int64_t{1} << 32;

// Whether two lists of dimensions have the names that they share in different orders.
bool are_reordered(std::vector<std::string> first, std::vector<std::string> second);

// One dataset through all the files of a split: parts end to end, whose frames count on from one to the next.
class Variable {
 public:
  // Drops empty parts. Rejects parts that disagree in the order of their dimensions, and having no frame. Frames must
  // have one shape, unless samples are cut from them.
  explicit Variable(std::vector<Part> parts, bool is_cut = false);

  [[nodiscard]] const std::vector<Part>& parts() const { return parts_; }
  [[nodiscard]] std::int64_t frames() const { return starts_.back(); }
  [[nodiscard]] Range frames_of(std::size_t part) const { return {starts_[part], starts_[part + 1]}; }
  [[nodiscard]] std::size_t part_of(std::int64_t frame) const;
  // The same frame, as the part counts it.
  [[nodiscard]] std::int64_t in_part(std::size_t part, std::int64_t frame) const {
    return frame - starts_[part] + parts_[part].frames().begin;
  }
  [[nodiscard]] std::string label() const;

  // The first of the parts in a row whose frames have this one's shape.
  [[nodiscard]] std::size_t first_alike(std::size_t part) const { return first_alike_[part]; }

  // Equal for the parts of any variables that read the same records.
  [[nodiscard]] std::uint64_t records_key(std::size_t part) const { return records_keys_[part]; }

  // The largest of any part.
  [[nodiscard]] std::int64_t row_bytes() const { return row_bytes_; }
  [[nodiscard]] std::int64_t chunk_rows() const { return chunk_rows_; }
  [[nodiscard]] std::int64_t chunk_bytes() const { return chunk_bytes_; }
  [[nodiscard]] double mean_row_bytes() const { return bytes_ / static_cast<double>(frames()); }

  // The first frames of blocks of at most `size` frames, and then the end. A block is whole chunks if one fits. It lies
  // in one part, unless samples are cut from it.
  [[nodiscard]] std::vector<std::int64_t> blocks(std::int64_t size) const;

 private:
  void add_blocks(std::size_t index, std::int64_t size, std::vector<std::int64_t>& starts) const;

  std::vector<Part> parts_;
  bool is_cut_;
  std::vector<std::int64_t> starts_{0};
  std::vector<std::size_t> first_alike_;
  std::vector<std::uint64_t> records_keys_;
  std::int64_t row_bytes_ = 1;
  std::int64_t chunk_rows_ = 1;
  std::int64_t chunk_bytes_ = 0;
  double bytes_ = 0;
};

}  // namespace tutti::io
