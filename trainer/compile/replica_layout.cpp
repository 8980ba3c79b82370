#include "trainer/compile/replica_layout.h"

#include <ranges>
#include <utility>

#include "runtime/ops/class_counts.h"
#include "runtime/ops/loss_scale.h"

namespace tutti {
namespace {

// Cuts at the first multiple of `grain` from a tensor's start on, so that no bucket waits for the layer before.
std::vector<Range> cut_buckets(const ReplicaLayout& layout, std::int64_t least, std::int64_t grain) {
  std::vector<Range> buckets;
  std::int64_t end = round_up(layout.values(layout.state.parameter_bytes()), grain);
  for (const StateTensor& tensor : layout.state.tensors() | std::views::reverse) {
    const std::int64_t begin = round_up(layout.values(tensor.place.offset), grain);
    if (tensor.place.region != Region::parameters || begin == end) continue;
    if (begin == 0 || (least > 0 && end - begin >= least)) buckets.push_back({begin, std::exchange(end, begin)});
  }
  return buckets;
}

Range share_within(Range whole, std::int64_t block, int index, int parts) {
  const Range share = blocked_share_of(whole.size(), block, index, parts);
  return {whole.begin + share.begin, whole.begin + share.end};
}

}  // namespace

Exchange::Exchange(const TensorType& input_type, const TensorType& target_type, std::int64_t counted_classes,
                   const TensorType& statistics_type) {
  const auto next = [&](TensorType type) {
    const Place place{Region::exchange, bytes};
    bytes += round_up(type.bytes(), kAlignment);
    return Tensor{std::move(type), place};
  };
  control = next(ops::StepControl::type());
  input = next(input_type);
  target = next(target_type);
  step_totals = next(ops::LossTotals::type());
  window_totals = next(ops::LossTotals::type());
  norms = next({{2}, DType::f64});
  drift = next({{2}, DType::f64});
  loss_scale = next(ops::LossScale::type());
  squared_norm = next({{1}, DType::f64});
  own_norms = next(norms.type);
  earlier_statistics = next(statistics_type);
  class_counts = next({{ops::CountClasses::kRows, counted_classes}, DType::f64});
}

void ReplicaLayout::divide(const SyncSpec& sync, DType precision) {
  const bool is_low_rank = sync.compression == Compression::powersgd;
  shares_dense = shared && !is_low_rank;
  is_sharded = sync.shard_optimizer && members() > 1;
  const std::int64_t line = values(kAlignment);
  buckets = cut_buckets(*this, sync.overlap ? values(traits.bucket_bytes) : 0, line * (is_sharded ? members() : 1));

  updated = is_sharded || buckets.empty() ? buckets : std::vector{Range{0, values(flat_bytes())}};
  for (Range& range : updated) {
    if (is_sharded) range = share_within(range, line, shares_dense ? place.node : place.rank, members());
    if (shares_dense) range = share_within(range, line, place.local_rank, place.local_ranks);
  }

  sync_bytes = 0;
  const auto take = [&](std::size_t size) { return Place{Region::sync, std::exchange(sync_bytes, sync_bytes + size)}; };
  if (precision == DType::f16) loss_scale = take(kAlignment);
  if (sync.averages_change()) anchor = take(flat_bytes());
  if (sync.outer && sync.outer->momentum > 0) velocity = take(flat_bytes());
  if (is_low_rank) sync_bytes += low_rank.emplace(state, sync.factor_rank, take(0)).state_bytes();
}

std::size_t ReplicaLayout::moment_bytes() const {
  std::int64_t count = 0;
  for (const Range range : updated) count += range.size();
  return bytes(count);
}

}  // namespace tutti
