#pragma once

#include <optional>

#include "io/loader/file_watch.h"
#include "io/loader/split.h"
#include "trainer/infer/inference_model.h"

namespace tutti {

struct DataRequest {
  // Files, globs or lists; none for the run's validation set. NAME=FILES is for that field alone.
  std::vector<std::string> data;
  std::vector<std::string> targets;  // for the fields that are no inputs, if those lie elsewhere
  bool has_targets = false;          // else only the inputs are read
  std::optional<std::int64_t> most_samples;
  double tile_overlap = 0;  // of patches
};

// One rank's part of the samples that a trained model is run on, read as in validation: without augmentation, and
// under the run's normalisation. Targets are class labels (i32), or values as they are stored (f64), like
// sample weights.
//
// Each rank takes a contiguous part of the rows and reads nothing else, unless a subset of them is scored.
class InferenceData {
 public:
  // Collective. Reads shapes, but no values, and rejects those that do not suit the model.
  InferenceData(const InferenceModel& model, const DataRequest& request, Communicator& communicator);

  [[nodiscard]] std::int64_t samples() const { return subset_.samples(); }
  // With patches, each tile is a draw. Batches and positions count those.
  [[nodiscard]] std::int64_t draws() const { return plan_->order().samples; }
  // Of a rank's whole samples.
  [[nodiscard]] Range draws_of(int rank) const;
  // All samples, for their shapes and origins. It reads nothing.
  [[nodiscard]] const io::Split& plan() const { return *plan_; }
  [[nodiscard]] std::int64_t available_samples() const { return available_samples_; }
  [[nodiscard]] std::int64_t largest_local_batch() const;
  // What to add to a position in this rank's batches, to count it among all samples.
  [[nodiscard]] std::int64_t first_position() const;
  [[nodiscard]] const io::Sources& sources() const { return sources_; }
  [[nodiscard]] const io::FileEntries& entries() const { return entries_; }
  [[nodiscard]] std::vector<bool> delivers_bytes() const;
  [[nodiscard]] const io::Augmentation& augmentation() const { return settings_.augmentation; }
  [[nodiscard]] const std::optional<io::Tiling>& tiling() const { return tiling_; }

  // Collective. Gives batches of `room` samples, or null if this rank has none.
  [[nodiscard]] std::unique_ptr<io::Split> open(std::int64_t room) const;

  // Collective. Rejects files that were written to since they were opened.
  void require_unchanged() const;

 private:
  // Whether the ranks share each batch, as in validation.
  [[nodiscard]] bool is_spread() const { return subset_.is_held_out && has_targets_; }
  void choose_uses();
  [[nodiscard]] io::FieldUse input_use(const io::Split& split, std::size_t index) const;

  const InferenceModel& model_;
  Communicator& communicator_;
  bool has_targets_;
  std::vector<io::FieldSpec> specs_;
  std::vector<io::FieldUse> uses_;
  io::LoadSettings settings_;
  io::FileEntries entries_;
  io::Sources sources_;
  std::optional<io::Tiling> tiling_;
  io::FileWatch files_;
  io::Subset subset_;
  std::unique_ptr<io::Split> plan_;
  std::int64_t available_samples_ = 0;
};

}  // namespace tutti
