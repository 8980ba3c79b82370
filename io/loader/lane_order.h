#pragma once

#include <cstdint>
#include <vector>

#include "io/loader/load_settings.h"
#include "io/samples/batch_order.h"

namespace tutti::io {

// How a batch of some size is divided among lanes: with the wider ones evenly spread, or in front as among ranks.
struct Lanes {
  Lanes(const ShuffleSettings& shuffle, const BatchOrder& order)
      : count(std::min(shuffle.lanes, order.batch_size)), are_ranks(shuffle.lanes_are_ranks) {}

  std::int64_t count;
  bool are_ranks;

  [[nodiscard]] std::int64_t start(std::int64_t lane, std::int64_t size) const;
  [[nodiscard]] std::int64_t holding(std::int64_t place, std::int64_t size) const;
  // Those that some places, at least one, take from.
  [[nodiscard]] Range under(Range places, std::int64_t size) const {
    return {holding(places.begin, size), holding(places.end - 1, size) + 1};
  }
};

// An order of samples that can be streamed. Blocks of neighbouring samples are dealt to lanes, each lane fills the same
// stretch of every batch, and a lane's samples are shuffled within windows of batches. A rank's share of a batch is a
// run of lanes, so it needs only their blocks, and only a window of them at a time.
class LaneOrder {
 public:
  // `blocks` holds each block's first sample, and then the end. Unshuffled, each lane follows a part of the files.
  LaneOrder(const BatchOrder& order, std::vector<std::int64_t> blocks, Lanes lanes, std::int64_t window_samples);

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
  Lanes lanes_;
  std::int64_t windows_;  // in an epoch
  std::int64_t epoch_ = -1;
  std::vector<DealtBlock> dealt_;
};

// The one of share_of's shares that holds an item.
Range share_holding(std::int64_t item, std::int64_t count, std::int64_t parts);

}  // namespace tutti::io
