#pragma once

#include <optional>

#include "io/loader/file_watch.h"
#include "io/loader/split.h"
#include "trainer/infer/inference_model.h"

namespace tutti {

// One that the model does not take. It is read from an input's files, and delivered as f64.
struct ExtraField {
  io::FieldSpec spec;
  std::size_t beside = 0;  // that input
};

struct DataRequest {
  // Files, globs or lists; none for the run's validation set. NAME=FILES is for that field alone.
  std::vector<std::string> data;
  std::vector<std::string> targets;  // for the fields that are no inputs, if those lie elsewhere
  bool has_targets = false;          // else only the inputs are read
  std::optional<std::int64_t> most_samples;
  double tile_overlap = 0;           // of patches
  bool takes_bytes = true;           // else the loader normalises all inputs
  bool keeps_missing = false;        // inputs of values have NaN in place of their `fill`
  std::vector<ExtraField> extras{};  // NOLINT(readability-redundant-member-init): behind the inputs, without targets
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
  [[nodiscard]] Range own_samples() const { return samples_of(communicator_.place().rank); }
  [[nodiscard]] bool has_targets() const { return specs_.size() > model_.inputs().size() && request_.has_targets; }
  [[nodiscard]] std::int64_t available_samples() const { return available_samples_; }
  [[nodiscard]] std::int64_t largest_local_batch() const;
  // What to add to a position in this rank's batches, to count it among all samples.
  [[nodiscard]] std::int64_t first_position() const;
  [[nodiscard]] const io::Sources& sources() const { return sources_; }
  [[nodiscard]] const io::FileEntries& entries() const { return entries_; }
  [[nodiscard]] std::vector<bool> delivers_bytes() const;
  [[nodiscard]] const io::Augmentation& augmentation() const { return settings_.augmentation; }
  [[nodiscard]] const std::optional<io::Tiling>& tiling() const { return tiling_; }

  // What --data NAME=FILES gives this field; else none.
  [[nodiscard]] std::vector<std::string> files_named_for(const std::string& field) const;
  // A field that is not read, for its layout. Rejects one that the first file lacks.
  [[nodiscard]] std::shared_ptr<const io::Source> survey_first_file(const io::FieldSpec& field) const;

  // Collective. Gives batches of `room` samples, or null if this rank has none.
  [[nodiscard]] std::unique_ptr<io::Split> open(std::int64_t room) const;

  // Collective. Rejects files that were written to since they were opened.
  void require_unchanged() const;

 private:
  // Whether the ranks share each batch, as in validation.
  [[nodiscard]] bool is_spread() const { return subset_.is_held_out && request_.has_targets; }
  [[nodiscard]] Range samples_of(int rank) const { return share_of(samples(), rank, communicator_.place().ranks); }
  [[nodiscard]] Range draws_of(int rank) const;
  void check_conventions() const;
  void choose_uses();
  [[nodiscard]] io::FieldUse input_use(const io::Split& split, std::size_t index) const;

  const InferenceModel& model_;
  Communicator& communicator_;
  DataRequest request_;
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
