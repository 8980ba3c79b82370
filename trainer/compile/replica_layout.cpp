#include "trainer/compile/replica_layout.h"

#include <ranges>
#include <utility>

#include "runtime/comm/recursive_exchange.h"
#include "trainer/compile/step_plan.h"

namespace tutti {
namespace {

// Cuts at the first multiple of `grain` from a tensor's start on, so that no bucket waits for the layer before. Buckets
// shrink from `large` to `small` towards the end of the backward pass, since nothing is left to hide the last one.
std::vector<Range> cut_buckets(const ReplicaLayout& layout, std::int64_t small, std::int64_t large,
                               std::int64_t grain) {
  std::vector<Range> buckets;
  std::int64_t end = round_up(layout.values(layout.state.parameter_bytes()), grain);
  for (const StateTensor& tensor : layout.state.tensors() | std::views::reverse) {
    const std::int64_t begin = round_up(layout.values(tensor.place.offset), grain);
    if (tensor.place.region != Region::parameters || begin == end) continue;
    const std::int64_t least = std::clamp(begin, small, large);
    if (begin == 0 || (least > 0 && end - begin >= least)) buckets.push_back({begin, std::exchange(end, begin)});
  }
  return buckets;
}

Range shard_within(Range whole, std::int64_t block, int index, int parts) {
  const Range share = blocked_share_of(whole.size(), block, index, parts);
  return {whole.begin + share.begin, whole.begin + share.end};
}

}  // namespace

ReplicaLayout::ReplicaLayout(const ResolvedRun& run)
    : RankSetting(run.setting),
      dtype(master_dtype(run.spec->precision)),
      state(run.model->parameters()),
      treatments(assign_treatments(run.spec->optimizer, state)),
      exchange(run),
      longest_period(StepPlan(run).longest_period()),
      gradient_divisor(exchange.has_lone_loss() ? run.divisor_of(run.spec->losses[0])
                                                : static_cast<double>(run.local_batch())),
      shares_dense(shared && run.spec->sync.compression != Compression::powersgd &&
                   !math::facts_of(run.spec->optimizer.rule.kind).needs_whole_tensors) {
  const SyncSpec& sync = run.spec->sync;
  is_sharded = sync.shard_optimizer && members() > 1;
  const std::int64_t line = values(kAlignment);
  // Each level of the exchange adds to a bucket's latency.
  const int levels = traits.is_host ? std::max(1, RecursiveExchange::levels(members())) : 1;
  const std::int64_t small = sync.overlap ? values(traits.bucket_bytes) : 0;
  buckets = cut_buckets(*this, small, small * levels * levels, line * (is_sharded ? members() : 1));

  updated = is_sharded || buckets.empty() ? buckets : std::vector{Range{0, values(flat_bytes())}};
  for (Range& range : updated) {
    if (is_sharded) range = shard_within(range, line, shares_dense ? place.node : place.rank, members());
    if (shares_dense) range = shard_within(range, line, place.local_rank, place.local_ranks);
  }

  if (run.spec->precision == DType::f16) loss_scale = Place{Region::sync};
}

std::size_t ReplicaLayout::moment_bytes() const {
  std::int64_t count = 0;
  for (const Range range : updated) count += range.size();
  return bytes(count);
}

}  // namespace tutti
