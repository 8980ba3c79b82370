#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/loader/memory_plan.h"
#include "io/loader/sample_stream.h"
#include "runtime/comm/communicator.h"

namespace tutti::io {

// A split's samples in the model's form and order: each field is cached once a node, or streamed. A
// supplier is asked for each batch.
class SampleStore {
 public:
  // Collective. Reads and checks the fields that fit in `budget` bytes on the node. The order depends on `settings`,
  // whose shuffle is chosen, and not on that.
  SampleStore(const std::vector<Field>& fields, const BatchOrder& order, const Draws& draws,
              const LoadSettings& settings, std::size_t budget, Communicator& communicator);

  // Of the node's budget.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] bool decodes_again() const { return decodes_again_; }
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }
  [[nodiscard]] bool is_cached(std::size_t field) const { return places_[field].cached; }

  // This rank's share of a batch, until release().
  std::span<const SampleStream::Held> acquire(std::int64_t batch);
  LoadCost release() { return stream_ ? stream_->release() : std::exchange(supply_cost_, {}); }

  [[nodiscard]] const std::byte* values(std::size_t field, const SampleStream::Held& held) const {
    const Place& place = places_[field];
    const std::int64_t index = place.cached ? draws_.sample_of(held.draw, epoch_) : held.slot;
    return place.first + static_cast<std::size_t>(index) * place.sample_bytes;
  }

 private:
  struct Place {
    const std::byte* first = nullptr;
    std::size_t sample_bytes = 0;
    bool cached = false;
  };

  void cache(std::size_t field, const MemoryPlan& plan, Communicator& communicator);
  void start_supply(const Supplier& supplier);
  void fetch_share(SuppliedRows& supplied);
  void start_stream(const MemoryPlan& plan, RankPlace place);
  [[nodiscard]] std::int64_t wanted_batches(const StreamPlan& stream, std::int64_t block_rows) const;
  // Gives a rank's bytes of it.
  std::size_t add_piece_cache(StreamPlan& stream, const MemoryPlan& plan, std::size_t room, std::size_t batch_bytes,
                              std::int64_t& wanted);
  void note_slow_shuffle(const StreamPlan& stream, const MemoryPlan& plan, std::int64_t block_rows,
                         std::int64_t shuffled_batches);

  std::span<const Field> fields_;
  BatchOrder order_;
  const Draws& draws_;
  const Subset& subset_;
  std::int64_t epoch_ = 0;  // of the last batch
  LoadSettings settings_;
  std::size_t budget_;
  std::size_t room_;  // for samples
  std::size_t bytes_ = 0;
  std::vector<std::string> notes_;
  bool decodes_again_ = false;

  std::vector<Place> places_;
  std::vector<Scratch> own_caches_;
  std::optional<LaneOrder> lanes_;
  std::vector<SampleStream::Held> share_;
  std::unique_ptr<SampleStream> stream_;
  std::optional<SuppliedRows> supplied_;
  LoadCost supply_cost_;
};

}  // namespace tutti::io
