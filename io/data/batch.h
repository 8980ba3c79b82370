#pragma once

#include <cstddef>
#include <vector>

#include "runtime/base/range.h"
#include "runtime/device/device.h"

namespace tutti::io {

// One rank's share of a batch, in a device's pinned memory.
struct Batch {
  Range positions;                    // of its samples, counted through all epochs
  std::vector<DeviceMemory> tensors;  // one for each field, padded with zeros to the largest share
};

class BatchSource {
 public:
  virtual ~BatchSource() = default;

  [[nodiscard]] virtual Batch make_batch(Device& device) const = 0;

  // Allocates nothing.
  virtual void fill(std::int64_t index, Batch& batch) = 0;
};

}  // namespace tutti::io
