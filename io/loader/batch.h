#pragma once

#include <cstddef>
#include <vector>

#include "runtime/base/range.h"
#include "runtime/device/device.h"

namespace tutti::io {

// What the loader's threads spent on a batch, while training went on.
struct LoadSeconds {
  double read = 0;
  double decode = 0;
  double transform = 0;
};

struct LoadCost {
  LoadSeconds seconds;
  std::int64_t chunks = 0;  // decoded outside HDF5

  LoadCost& operator+=(const LoadCost& more) {
    seconds = {seconds.read + more.seconds.read, seconds.decode + more.seconds.decode,
               seconds.transform + more.seconds.transform};
    chunks += more.chunks;
    return *this;
  }
};

// One rank's share of a batch, in a device's pinned memory.
struct Batch {
  Range positions;                    // of its samples, counted through all epochs
  std::vector<DeviceMemory> tensors;  // one for each field, padded with zeros to the largest share
  std::vector<std::int64_t> wholes;   // in validation under patches, the sample that each row is a tile of
  LoadSeconds seconds;
};

class BatchSource {
 public:
  virtual ~BatchSource() = default;

  [[nodiscard]] virtual Batch make_batch(Device& device) const = 0;

  // Allocates nothing.
  virtual void fill(std::int64_t index, Batch& batch) = 0;
};

}  // namespace tutti::io
