#pragma once

#include <vector>

#include "io/samples/field.h"

namespace tutti::io {

// The most that a patch needs decoded of each frame, in a sample like the first.
std::int64_t bytes_around_patch(const Field& field);

// How much of the stored arrays the samples of some fields need decoded, if they are cut from regions.
class PiecePlan {
 public:
  // `pace` is the source whose chunks the blocks follow.
  PiecePlan(const std::vector<const Field*>& fields, const Source& pace);

  // The frames after a block's own that its windows reach.
  [[nodiscard]] std::int64_t reach(std::int64_t block_rows) const;

  // What a block's samples need, and what all samples do.
  [[nodiscard]] double block_bytes(std::int64_t block_rows) const;
  [[nodiscard]] double all_bytes() const;
  // Whether the threads should work on one sample's patches together, rather than each hold another's many chunks.
  [[nodiscard]] bool shares_samples() const;
  // Enough to go through the rows in order, with this many threads, and decode nothing twice.
  [[nodiscard]] double passing_bytes(int threads) const;

  // A block that is long enough to make its reach a small loss, yet leaves a window of `bytes` several.
  [[nodiscard]] std::int64_t choose_block(std::int64_t least_rows, double bytes) const;

  // The frames of a piece, so that a cache of this size holds a window's.
  [[nodiscard]] std::int64_t most_frames(double bytes) const;

 private:
  const Source& pace_;
  double frame_bytes_ = 0;    // on average for each anchor, with each array counted once
  double largest_bytes_ = 0;  // of one frame
  double shared_bytes_ = 0;   // that a block needs however short it is: frames of its file, and longer chunks
  double fixed_bytes_ = 0;    // that all samples share
};

}  // namespace tutti::io
