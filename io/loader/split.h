#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/loader/batch.h"
#include "io/loader/load_settings.h"
#include "io/loader/sample_stream.h"
#include "io/samples/augmenter.h"
#include "io/samples/batch_order.h"
#include "io/samples/field.h"
#include "io/samples/subset.h"
#include "io/samples/survey.h"

namespace tutti::io {

class SampleStore;

// The training or the validation samples: fields of equal length, read in a batch order. The inputs come first.
class Split : public BatchSource {
 public:
  // Fills in the order's counts of tiles and of samples, which are draws: each patch is one.
  Split(const Sources& sources, const std::vector<FieldSpec>& specs, const Subset& subset, BatchOrder order,
        const LoadSettings& settings);
  Split(Split&& other) noexcept;
  ~Split() override;

  // The same batches, in less memory.
  void limit_batch_to_samples() { order_.batch_size = std::min(order_.batch_size, order_.samples); }

  // Before prepare(). Appends a field that has another's values, cut alike, but marks those that no score may count.
  void add_target_copy(std::size_t field, DType dtype) {
    fields_.push_back(fields_[field].as_target(dtype));
    augmenter_.add_target_copy(field);
  }

  [[nodiscard]] const BatchOrder& order() const { return order_; }
  [[nodiscard]] const Subset& subset() const { return draws_->subset(); }
  [[nodiscard]] const Draws& draws() const { return *draws_; }
  [[nodiscard]] const std::vector<Field>& fields() const { return fields_; }
  std::vector<Field>& fields() { return fields_; }

  // After prepare(), with the shuffle that was chosen.
  [[nodiscard]] const LoadSettings& settings() const { return settings_; }

  // As delivered, so after any crop.
  [[nodiscard]] Shape sample_shape(std::size_t field) const { return augmenter_.sample_shape(field); }

  [[nodiscard]] const Augmenter& augmenter() const { return augmenter_; }
  [[nodiscard]] const std::optional<Tiling>& tiling() const { return augmenter_.tiling(); }
  [[nodiscard]] bool has_pixels(std::size_t field) const { return augmenter_.has_pixels(field); }

  // Collective, and needed before fill(), once the fields have their use. Holds at most `budget` bytes on the node,
  // and gives how many. The order follows the settings' memory instead.
  std::size_t prepare(Communicator& communicator, std::size_t budget);

  // After prepare(): whether the field's files are read no more.
  [[nodiscard]] bool is_cached(std::size_t field) const;

  // After prepare(): whether each chunk is decoded several times an epoch.
  [[nodiscard]] bool decodes_again() const;
  // What the user should know about the samples, speed and memory.
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }

  // By the threads of a stream, up to the last fill().
  [[nodiscard]] std::int64_t chunks_decoded() const { return chunks_decoded_; }

  [[nodiscard]] Batch make_batch(Device& device) const override;
  void fill(std::int64_t index, Batch& batch) override;

 private:
  std::vector<Field> fields_;
  std::shared_ptr<const Source> foreground_;  // null if patches need none
  std::unique_ptr<Draws> draws_;
  BatchOrder order_;
  LoadSettings settings_;
  Augmenter augmenter_;
  std::unique_ptr<SampleStore> store_;
  std::span<const SampleStream::Held> share_;  // held from a batch's first tile to its last
  std::vector<std::string> notes_;
  std::int64_t chunks_decoded_ = 0;
};

}  // namespace tutti::io
