#include "trainer/compile/resolved_run.h"

#include <algorithm>

namespace tutti {

const LossSpec* ResolvedRun::segmentation_loss() const {
  for (const LossSpec& loss : spec->losses) {
    if (ops::takes_labels(settings_of(loss).kind) && model->outputs()[loss.output].sample.size() > 2) return &loss;
  }
  return nullptr;
}

ResolvedRun ResolvedRun::moved_to(const RankSetting& where, std::int64_t rows) const {
  ResolvedRun moved = *this;
  moved.setting = where;
  moved.order.rank = where.place.rank;
  moved.order.ranks = where.place.ranks;
  moved.order.samples = moved.order.batch_size = rows * where.place.ranks;
  std::ranges::fill(moved.validation_orders, moved.order);
  return moved;
}

bool wants_shared_memory(const RunSpec& spec, RankPlace place) {
  return spec.sync.shared_memory && !spec.sync.steps_alone() && place.nodes < place.ranks;
}

}  // namespace tutti
