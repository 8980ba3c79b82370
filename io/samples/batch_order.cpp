#include "io/samples/batch_order.h"

#include "io/samples/permutation.h"

namespace tutti::io {

Range BatchOrder::batch(std::int64_t index) const {
  const std::int64_t epoch_start = index / batches_per_epoch() * samples;
  const std::int64_t first = index % batches_per_epoch() * batch_size;
  return {epoch_start + first, epoch_start + std::min(first + batch_size, samples)};
}

Range BatchOrder::local_batch(std::int64_t index) const {
  const Range whole = batch(index);
  const Range part = share_of(whole.size(), rank, ranks);
  return {whole.begin + part.begin, whole.begin + part.end};
}

std::int64_t BatchOrder::row_at(std::int64_t position) const {
  if (!shuffle) return position % samples;
  return permute(position % samples, samples, math::stream_key(seed, math::Stream::shuffle, position / samples));
}

}  // namespace tutti::io
