#include "io/data/batch_order.h"

#include <bit>

#include "runtime/math/random.h"

namespace tutti::io {
namespace {

// A Feistel network permutes the numbers of 2 * half bits; walking along its cycle until it is back below `count`
// permutes those. Narrow halves mix poorly, hence the least width.
std::uint64_t permute(std::uint64_t index, std::uint64_t count, std::uint64_t key) {
  constexpr std::uint64_t kRounds = 6;
  const auto half = std::max(4U, ceil_div(static_cast<unsigned>(std::bit_width(count - 1)), 2U));
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  do {
    for (std::uint64_t round = 0; round < kRounds; ++round) {
      const std::uint64_t low = index & mask;
      index = low << half | (((index >> half) ^ math::random64(key, low * kRounds + round)) & mask);
    }
  } while (index >= count);
  return index;
}

}  // namespace

Range BatchOrder::batch(std::int64_t index) const {
  const std::int64_t epoch_start = index / batches_per_epoch() * samples;
  const std::int64_t first = index % batches_per_epoch() * batch_size;
  return {epoch_start + first, epoch_start + std::min(first + batch_size, samples)};
}

Range BatchOrder::share(std::int64_t index) const {
  const Range whole = batch(index);
  const Range part = share_of(whole.size(), rank, ranks);
  return {whole.begin + part.begin, whole.begin + part.end};
}

std::int64_t BatchOrder::row_at(std::int64_t position) const {
  if (!shuffle) return position % samples;
  const auto count = static_cast<std::uint64_t>(samples);
  const auto place = static_cast<std::uint64_t>(position);
  return static_cast<std::int64_t>(
      permute(place % count, count, math::stream_key(seed, math::Stream::shuffle, place / count)));
}

}  // namespace tutti::io
