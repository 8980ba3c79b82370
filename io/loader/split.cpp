#include "io/loader/split.h"

#include <algorithm>
#include <cstring>

#include "io/loader/foreground.h"
#include "io/loader/sample_store.h"
#include "runtime/base/error.h"
#include "runtime/base/span_log.h"
#include "runtime/base/stopwatch.h"
#include "runtime/math/random.h"

namespace tutti::io {
namespace {

std::vector<Field> fields_of(const Sources& sources, const std::vector<FieldSpec>& specs) {
  std::vector<Field> fields;
  fields.reserve(specs.size());
  for (std::size_t field = 0; field < specs.size(); ++field) fields.emplace_back(sources[field], specs[field]);
  return fields;
}

}  // namespace

Split::Split(const Sources& sources, const std::vector<FieldSpec>& specs, const Subset& subset, BatchOrder order,
             const LoadSettings& settings)
    : fields_(fields_of(sources, specs)),
      foreground_(settings.is_training && sources.size() > specs.size() ? sources.back() : nullptr),
      draws_(std::make_unique<Draws>(sources.front(), subset, settings.is_training, order.seed, settings.tile_overlap)),
      order_(order),
      settings_(settings),
      augmenter_(settings.augmentation, fields_, settings.is_training) {
  order_.samples = draws_->count();
  order_.tiles = augmenter_.tiles();
}

Split::Split(Split&& other) noexcept = default;
Split::~Split() = default;

std::size_t Split::prepare(Communicator& communicator, std::size_t budget) {
  const double nodes = nodes_of_room(order_, communicator);
  together(communicator, [&] {
    if (order_.shuffle) {
      const bool is_supplied = fields_.front().source().supplier() != nullptr;
      if (is_supplied && settings_.shuffle.window == 0) settings_.shuffle.window = ShuffleSettings::kAll;
      settings_.shuffle =
          MemoryPlan(fields_, order_.samples, settings_.memory).choose_shuffle(settings_.shuffle, order_, nodes);
    }
    augmenter_.prepare(fields_);
  });
  const SampleList& list = fields_.front().source().samples();
  if (const std::optional<PatchSpec>& patches = list.rules.patches; foreground_ && patches && patches->foreground) {
    std::unique_ptr<Field> field;
    together(communicator, [&] { field = std::make_unique<Field>(foreground_, patches->foreground->field); });
    draws_->set_foreground(find_foreground(*field, subset(), settings_, communicator), patches->foreground->share);
  }
  store_ = std::make_unique<SampleStore>(fields_, order_, *draws_, settings_, budget, communicator);
  notes_ = store_->notes();
  if (!list.note().empty() && !subset().is_held_out) notes_.insert(notes_.begin(), list.note());
  return store_->bytes();
}

bool Split::is_cached(std::size_t field) const { return store_->is_cached(field); }

bool Split::decodes_again() const { return store_->decodes_again(); }

Batch Split::make_batch(Device& device) const {
  Batch batch;
  for (std::size_t field = 0; field < fields_.size(); ++field) {
    batch.tensors.push_back(device.allocate_pinned(augmenter_.sample_bytes(field) *
                                                   static_cast<std::size_t>(order_.largest_local_batch())));
  }
  return batch;
}

void Split::fill(std::int64_t index, Batch& batch) {
  const std::int64_t tile = index % order_.tiles;
  index /= order_.tiles;
  batch.positions = order_.local_batch(index);
  const std::uint64_t stream =
      math::stream_key(order_.seed, math::Stream::augmentation, index / order_.batches_per_epoch());
  if (tile == 0) share_ = store_->acquire(index);
  batch.wholes.resize(draws_->are_tiles() ? share_.size() : 0);
  for (std::size_t row = 0; row < batch.wholes.size(); ++row)
    batch.wholes[row] = draws_->sample_of(share_[row].draw, 0);
  const Stopwatch watch;
  for (std::size_t field = 0; field < fields_.size(); ++field) {
    const std::size_t bytes = augmenter_.sample_bytes(field);
    std::byte* place = batch.tensors[field].get();
    for (const SampleStream::Held& held : share_) {
      augmenter_.deliver(field, math::random64(stream, held.draw), tile, store_->values(field, held), place);
      place += bytes;
    }
    std::fill_n(place, (static_cast<std::size_t>(order_.largest_local_batch()) - share_.size()) * bytes, std::byte{});
  }
  const LoadCost cost = tile + 1 == order_.tiles ? store_->release() : LoadCost{};
  batch.seconds = cost.seconds;
  const double seconds = watch.seconds();
  batch.seconds.transform += seconds;
  log_spans("loader", {{"transform", seconds}});
  chunks_decoded_ += cost.chunks;
}

}  // namespace tutti::io
