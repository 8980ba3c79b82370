#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "io/samples/augmentation.h"

namespace tutti::io {

// With the seed and the files, these set the order. Each is 0 until it is chosen.
struct ShuffleSettings {
  static constexpr std::int64_t kAll = std::numeric_limits<std::int64_t>::max();

  std::int64_t window = 0;  // samples; kAll for a full permutation, which needs neither of the others
  std::int64_t block = 0;   // rows
  std::int64_t lanes = 0;
  bool lanes_are_ranks = false;  // they divide each batch as that many ranks do

  [[nodiscard]] const char* lanes_key() const { return lanes_are_ranks ? "shuffle_ranks" : "shuffle_lanes"; }
};

struct LoadSettings {
  std::size_t memory = std::size_t{1} << 30U;  // on a node
  int threads = 1;                             // of a rank
  ShuffleSettings shuffle;
  Augmentation augmentation;
  bool is_training = true;  // else the order is free, and a crop is centred
  double tile_overlap = 0;  // outside training, the least share of a patch that the next tile covers too
};

}  // namespace tutti::io
