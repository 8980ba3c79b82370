#pragma once

#include <functional>
#include <span>

#include "io/loader/prefetcher.h"
#include "trainer/infer/inference_data.h"
#include "trainer/infer/inference_replica.h"
#include "trainer/run/open_device.h"

namespace tutti {

// One head's outputs for some samples, beside their targets.
struct HeadBatch {
  std::int64_t samples = 0;
  std::span<const std::byte> outputs;  // in the model's dtype
  std::span<const std::byte> targets;  // as InferenceData gives them, and missing at padded steps
  std::span<const double> weights;     // none, one for each sample, or one for each target
  bool is_last_tile = true;
  std::int64_t first = 0;  // the position of its first sample
  std::int64_t round = 0;  // of a rollout

  // Of one of `count` targets. A missing one is 0.
  [[nodiscard]] double weight(std::size_t target, std::size_t count) const {
    if (weights.empty()) return 1;
    const double value = weights[target / (count / weights.size())];
    return value > 0 ? value : 0;
  }
};

// Has the model run several times for each batch, each time on what the last has given.
class Feedback {
 public:
  virtual ~Feedback() = default;

  [[nodiscard]] virtual std::int64_t rounds() const = 0;
  // Sets the replica's inputs for a round. They are the batch's when round 0 is asked for.
  virtual void advance(std::int64_t round, const io::Batch& batch, InferenceReplica& replica) = 0;
};

// Runs a model over all samples, with each rank on its own part. All methods are collective.
class DataPass {
 public:
  // Gets a batch for each head, or without targets for each output, and its tile if the samples are covered by crops,
  // whose batches follow each other.
  using Visit = std::function<void(std::span<const HeadBatch>, std::int64_t tile)>;

  // Opens the run's device, and chooses the batch size.
  DataPass(const InferenceModel& model, const InferenceData& data, Communicator& communicator,
           Feedback* feedback = nullptr);

  // Gives this rank's batches to `visit`, which must not communicate. Every few batches the ranks meet, fail together
  // if one has failed, and call end_round(the fraction that is done).
  void run(const Visit& visit, const std::function<void(double)>& end_round);

  [[nodiscard]] const std::vector<std::string>& notes() const { return opened_.notes; }

  // During a visit: where the batch comes from, and all its fields.
  [[nodiscard]] const io::Split& split() const { return *split_; }
  [[nodiscard]] const io::Batch& batch() const { return *batch_; }

 private:
  void run_batch(const Visit& visit, std::int64_t tile);
  HeadBatch batch_of(const Head& head, const io::Batch& batch);

  const InferenceModel& model_;
  Communicator& communicator_;
  Feedback* feedback_;
  bool has_targets_;
  std::int64_t draws_;
  std::int64_t first_position_;
  OpenedDevice opened_;
  std::int64_t batches_ = 0;  // of the rank that has most
  std::int64_t round_batches_ = 1;
  std::optional<InferenceWeights> weights_;
  std::optional<InferenceReplica> replica_;
  std::unique_ptr<io::Split> split_;
  std::optional<io::Prefetcher> prefetcher_;
  const io::Batch* batch_ = nullptr;
};

}  // namespace tutti
