#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/formats/arrays/stored_array.h"
#include "runtime/base/range.h"

namespace tutti::io {

inline constexpr std::int64_t kLargestSampleBytes = std::int64_t{1} << 32;

struct Supplier;

// Whether two lists of dimensions have the names that they share in different orders.
bool are_reordered(std::vector<std::string> first, std::vector<std::string> second);

// The samples that one dataset gives.
struct Part {
  StoredArray array;
  std::optional<std::size_t> axis;  // the one that counts samples; without it, the dataset is one sample
  Range rows{0, 1};

  [[nodiscard]] Shape sample_shape() const;
  [[nodiscard]] std::int64_t row_bytes() const;

  // Rows that cost little more to read together than one of them does.
  [[nodiscard]] std::int64_t chunk_rows() const;

  // "'train.h5', dataset 'images', row 7"
  [[nodiscard]] std::string label(std::int64_t row) const;
};

// Where a field's samples are stored: parts end to end, whose rows count on from one to the next.
class Source {
 public:
  // Drops empty parts. Rejects parts that disagree in shape or in the order of their dimensions, and having no sample.
  explicit Source(std::vector<Part> parts, std::shared_ptr<const Supplier> supplier = nullptr);

  // Null for files. Else the only part just describes the supplier's values.
  [[nodiscard]] const Supplier* supplier() const { return supplier_.get(); }

  [[nodiscard]] const std::vector<Part>& parts() const { return parts_; }
  [[nodiscard]] std::int64_t rows() const { return starts_.back(); }
  [[nodiscard]] Range rows_of(std::size_t part) const { return {starts_[part], starts_[part + 1]}; }
  [[nodiscard]] std::size_t part_of(std::int64_t row) const;
  [[nodiscard]] Shape sample_shape() const { return parts_.front().sample_shape(); }
  [[nodiscard]] std::string label() const;

  // netCDF's names of the axes, in the first part that has them.
  [[nodiscard]] std::vector<std::string> dimensions() const;

  // The largest of any part.
  [[nodiscard]] std::int64_t row_bytes() const { return row_bytes_; }
  [[nodiscard]] std::int64_t chunk_rows() const { return chunk_rows_; }
  [[nodiscard]] std::int64_t chunk_bytes() const { return chunk_bytes_; }

  // The first rows of blocks of at most `size` rows, and then the end. A block lies in one part, and is whole chunks
  // if one fits.
  [[nodiscard]] std::vector<std::int64_t> blocks(std::int64_t size) const;

  // Rows of a block that take about `bytes`, and at least one chunk.
  [[nodiscard]] std::int64_t block_rows(std::size_t bytes) const;

 private:
  std::vector<Part> parts_;
  std::shared_ptr<const Supplier> supplier_;
  std::vector<std::int64_t> starts_{0};
  std::int64_t row_bytes_ = 1;
  std::int64_t chunk_rows_ = 1;
  std::int64_t chunk_bytes_ = 0;
};

}  // namespace tutti::io
