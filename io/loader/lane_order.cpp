#include "io/loader/lane_order.h"

#include "io/samples/permutation.h"

namespace tutti::io {
namespace {

enum class Draw : std::uint8_t { lane_of_stratum, stratum_in_lane, block_in_stratum, sample_in_window };

std::uint64_t key_for(std::uint64_t seed, std::int64_t epoch, Draw draw, std::int64_t index) {
  const std::uint64_t key = math::stream_key(seed, math::Stream::shuffle, epoch);
  return math::random64(math::random64(key, static_cast<std::uint64_t>(draw)), index);
}

std::int64_t index_of_share(std::int64_t item, std::int64_t count, std::int64_t parts) {
  const std::int64_t small = count / parts;
  const std::int64_t large_ones = count % parts;
  return item < large_ones * (small + 1) ? item / (small + 1) : (item - large_ones) / small;
}

}  // namespace

Range share_holding(std::int64_t item, std::int64_t count, std::int64_t parts) {
  return share_of(count, index_of_share(item, count, parts), parts);
}

std::int64_t Lanes::start(std::int64_t lane, std::int64_t size) const {
  return are_ranks ? share_of(size, lane, count).begin : ceil_div(lane * size, count);
}

std::int64_t Lanes::holding(std::int64_t place, std::int64_t size) const {
  return are_ranks ? index_of_share(place, size, count) : place * count / size;
}

LaneOrder::LaneOrder(const BatchOrder& order, std::vector<std::int64_t> blocks, Lanes lanes,
                     std::int64_t window_samples)
    : order_(order),
      blocks_(std::move(blocks)),
      lanes_(lanes),
      windows_(ceil_div(order.batches_per_epoch(), std::max<std::int64_t>(1, window_samples / order.batch_size))) {
  dealt_.reserve(blocks_.size());
}

Range LaneOrder::window_of(std::int64_t batch) const {
  const std::int64_t batches = order_.batches_per_epoch();
  const std::int64_t epoch_start = batch - batch % batches;
  const Range window = share_holding(batch % batches, batches, windows_);
  return {epoch_start + window.begin, epoch_start + window.end};
}

// A window should be a fair sample even of sorted files. So the blocks are cut into as many strata as a window has
// blocks, each lane gets strata from all over the files, and it takes a random block from each of them in turn.
void LaneOrder::deal(std::int64_t epoch) {
  const auto key = [&](Draw draw, std::int64_t index) { return key_for(order_.seed, epoch, draw, index); };
  const std::int64_t blocks = std::ssize(blocks_) - 1;
  const std::int64_t lanes = lanes_.count;
  const std::int64_t strata_of_lane = ceil_div(blocks, windows_ * lanes);
  const std::int64_t strata = strata_of_lane * lanes;
  dealt_.clear();
  std::int64_t place = 0;
  for (std::int64_t lane = 0; lane < lanes; ++lane) {
    for (std::int64_t round = 0; round < ceil_div(blocks, strata); ++round) {
      for (std::int64_t turn = 0; turn < strata_of_lane; ++turn) {
        const std::int64_t region = permute(turn, strata_of_lane, key(Draw::stratum_in_lane, lane));
        const std::int64_t stratum = region * lanes + permute(lane, lanes, key(Draw::lane_of_stratum, region));
        const Range range{stratum * blocks / strata, (stratum + 1) * blocks / strata};
        // A short stratum sits out a random round, or the last window would lack all such strata.
        const std::int64_t pick = permute(round, ceil_div(blocks, strata), key(Draw::block_in_stratum, stratum));
        if (pick >= range.size()) continue;
        const std::int64_t block = range.begin + pick;
        dealt_.push_back({place, blocks_[block]});
        place += blocks_[block + 1] - blocks_[block];
      }
    }
  }
  epoch_ = epoch;
}

std::int64_t LaneOrder::lane_start(std::int64_t lane) const {
  return order_.samples / order_.batch_size * lanes_.start(lane, order_.batch_size) +
         lanes_.start(lane, order_.samples % order_.batch_size);
}

std::int64_t LaneOrder::sample_at(std::int64_t position) {
  const std::int64_t epoch = position / order_.samples;
  const std::int64_t batch = position % order_.samples / order_.batch_size;
  const std::int64_t in_batch = position % order_.samples % order_.batch_size;
  const std::int64_t size = std::min(order_.batch_size, order_.samples - batch * order_.batch_size);
  const std::int64_t lane = lanes_.holding(in_batch, size);
  const std::int64_t width = lanes_.start(lane + 1, order_.batch_size) - lanes_.start(lane, order_.batch_size);
  const std::int64_t start = lane_start(lane);
  const std::int64_t unshuffled = start + batch * width + in_batch - lanes_.start(lane, size);
  if (!order_.shuffle) return unshuffled;

  const Range batches = window_of(batch);
  const Range window{start + batches.begin * width,
                     batches.end == order_.batches_per_epoch() ? lane_start(lane + 1) : start + batches.end * width};
  const std::int64_t place = window.begin + permute(unshuffled - window.begin, window.size(),
                                                    key_for(order_.seed, epoch, Draw::sample_in_window, window.begin));
  if (epoch != epoch_) deal(epoch);
  const DealtBlock& block = *std::prev(std::ranges::upper_bound(dealt_, place, {}, &DealtBlock::place));
  return block.sample + place - block.place;
}

}  // namespace tutti::io
