#pragma once

#include <cstddef>
#include <vector>

#include "runtime/base/range.h"

namespace tutti::io {

// One rank's share of a batch.
struct Batch {
  Range positions;                              // of its samples, counted through all epochs
  std::vector<std::vector<std::byte>> tensors;  // one for each field, padded with zeros to the largest share
};

class BatchSource {
 public:
  virtual ~BatchSource() = default;

  [[nodiscard]] virtual Batch make_batch() const = 0;

  // Allocates nothing.
  virtual void fill(std::int64_t index, Batch& batch) = 0;
};

}  // namespace tutti::io
