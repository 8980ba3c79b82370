#pragma once

#include <functional>
#include <span>

#include "io/loader/prefetcher.h"
#include "trainer/infer/inference_data.h"
#include "trainer/infer/inference_replica.h"
#include "trainer/run/open_device.h"

namespace tutti {

// The model's outputs for some samples, beside their targets.
struct OutputBatch {
  std::int64_t samples = 0;
  std::span<std::byte> outputs;        // in the model's dtype
  std::span<const std::byte> targets;  // as InferenceData gives them, and missing at padded steps
  std::int64_t tile = 0;               // if the samples are covered by crops, whose batches follow each other
};

// Runs a model over all samples, with each rank on its own part. All methods are collective.
class DataPass {
 public:
  using Visit = std::function<void(const OutputBatch&)>;

  // Opens the run's device, and chooses the batch size.
  DataPass(const InferenceModel& model, const InferenceData& data, Communicator& communicator);

  // Gives this rank's batches to `visit`, which must not communicate. Every few batches the ranks meet, fail together
  // if one has failed, and call end_round(the fraction that is done).
  void run(const Visit& visit, const std::function<void(double)>& end_round);

  [[nodiscard]] const std::vector<std::string>& notes() const { return opened_.notes; }

 private:
  void run_batch(const Visit& visit, std::int64_t tile);
  void mask_targets();

  const InferenceModel& model_;
  Communicator& communicator_;
  OpenedDevice opened_;
  std::int64_t batches_ = 0;  // of the rank that has most
  std::int64_t round_batches_ = 1;
  std::optional<InferenceWeights> weights_;
  std::optional<InferenceReplica> replica_;
  std::unique_ptr<io::Split> split_;
  std::optional<io::Prefetcher> prefetcher_;
  std::vector<std::byte> targets_;
};

}  // namespace tutti
