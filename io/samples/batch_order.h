#pragma once

#include <cstdint>

#include "runtime/base/range.h"

namespace tutti::io {

// Which rows make up each batch. Any position can be looked up at once, in constant memory, and nothing but
// local_batch() depends on the rank count.
struct BatchOrder {
  std::int64_t samples = 1;
  std::int64_t batch_size = 1;
  bool shuffle = false;
  std::uint64_t seed = 0;
  int rank = 0;
  int ranks = 1;
  std::int64_t tiles = 1;  // a split delivers each batch this many times in a row, with another crop of its samples

  [[nodiscard]] std::int64_t batches_per_epoch() const { return ceil_div(samples, batch_size); }

  // Room for any rank's part of a full batch.
  [[nodiscard]] std::int64_t largest_local_batch() const { return ceil_div<std::int64_t>(batch_size, ranks); }

  // Batches and positions count from 0, through all epochs.
  [[nodiscard]] Range batch(std::int64_t index) const;
  [[nodiscard]] Range local_batch(std::int64_t index) const;
  [[nodiscard]] std::int64_t row_at(std::int64_t position) const;
};

}  // namespace tutti::io
