#pragma once

#include <cstdint>
#include <vector>

#include "io/samples/batch_order.h"

namespace tutti::io {

// An order of samples that can be streamed. Blocks of neighbouring samples are dealt to lanes, each lane fills the same
// stretch of every batch, and a lane's samples are shuffled within windows of batches. A rank's share of a batch is a
// run of lanes, so it needs only their blocks, and only a window of them at a time.
class LaneOrder {
 public:
  // `blocks` holds each block's first sample, and then the end. Unshuffled, each lane follows a part of the files.
  LaneOrder(const BatchOrder& order, std::vector<std::int64_t> blocks, std::int64_t lanes, std::int64_t window_samples);

  // The batches of the window that holds this one. Windows end with their epoch.
  [[nodiscard]] Range window_of(std::int64_t batch) const;

  // The first call in an epoch deals its blocks. Allocates nothing.
  std::int64_t sample_at(std::int64_t position);

 private:
  struct DealtBlock {
    std::int64_t place;  // of its first sample, with the lanes end to end
    std::int64_t sample;
  };

  void deal(std::int64_t epoch);
  [[nodiscard]] std::int64_t lane_start(std::int64_t lane) const;

  BatchOrder order_;
  std::vector<std::int64_t> blocks_;
  std::int64_t lanes_;
  std::int64_t windows_;  // in an epoch
  std::int64_t epoch_ = -1;
  std::vector<DealtBlock> dealt_;
};

// The one of share_of's shares that holds an item.
Range share_holding(std::int64_t item, std::int64_t count, std::int64_t parts);

}  // namespace tutti::io
