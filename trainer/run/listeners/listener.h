#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "io/checkpoint/checkpoint_file.h"
#include "io/loader/batch.h"
#include "runtime/ops/control.h"
#include "runtime/ops/loss.h"
#include "trainer/run/timing.h"

namespace tutti {

// Absent if the targets weigh nothing, as in an empty local batch.
inline std::optional<double> mean_loss(const ops::LossTotals& totals) {
  return totals.weight > 0 ? std::optional(totals.loss / totals.weight) : std::nullopt;
}

// One of several losses: its mean, without its weight.
struct NamedLoss {
  std::string_view name;
  std::optional<double> mean;
};

// Of one rank. Iterations and epochs count from 1.
struct IterationReport {
  std::int64_t iteration = 0;
  std::int64_t epoch = 0;
  std::int64_t samples = 0;
  double learning_rate = 0;
  Timing timing;
  io::LoadSeconds load;
  ops::LossTotals totals;
  std::optional<double> averaged_score;  // of all ranks, at a period's end
  bool skipped = false;                  // an optimizer step was due, but met NaN or infinity
  std::int64_t sent_bytes = 0;           // to other nodes, or to ranks that share no memory with this one

  // Of the dense parameters, at the first optimizer step from each log.every iterations on.
  std::optional<double> gradient_norm = std::nullopt;  // before clipping
  std::optional<double> update_norm = std::nullopt;

  // At an average of parameters: the replicas' root mean square distance from their mean, over the mean's norm.
  std::optional<double> drift = std::nullopt;

  // In fp16, at an optimizer step: the scale from now on, and whether the step was left out because a gradient
  // overflowed.
  std::optional<double> loss_scale = std::nullopt;
  bool overflowed = false;
  bool steps_alone = false;  // so that no other rank knows of a step that this one skips
  // Of all ranks, at a period's end, if there are several.
  std::span<const NamedLoss> losses{};  // NOLINT(readability-redundant-member-init): lets an initialiser leave it out
};

// A metric, one of its parts, or a score of an extra validation set: "rmse", "rmse/t2m", "coast/loss".
struct NamedScore {
  std::string name;
  double value = 0;      // NaN if there is none
  bool is_part = false;  // too fine for the console
};

// Of all ranks.
struct ValidationReport {
  std::int64_t iteration = 0;
  std::int64_t epoch = 0;
  std::int64_t samples = 0;
  std::optional<double> loss = std::nullopt;
  std::optional<double> accuracy = std::nullopt;
  std::optional<double> perplexity = std::nullopt;
  std::optional<double> mean_iou = std::nullopt;
  std::array<NamedLoss, ops::kMostLosses> named{};
  std::size_t named_count = 0;        // 0 for a lone loss
  std::vector<NamedScore> metrics{};  // NOLINT(readability-redundant-member-init): lets an initialiser leave it out

  [[nodiscard]] std::span<const NamedLoss> losses() const { return std::span(named).first(named_count); }
};

struct CheckpointReport {
  std::int64_t iteration = 0;
  bool is_best = false;
  double pause_seconds = 0;
};

enum class Ending : std::uint8_t { complete, early, interrupted };

// The counts and times are of this job alone, if the run was resumed.
struct EndReport {
  Ending ending = Ending::complete;
  std::string stop_reason;  // of an interrupted run
  io::Progress progress;
  std::int64_t iterations = 0;
  double seconds = 0;  // with validation
  std::int64_t rank_samples = 0;
  std::int64_t job_samples = 0;
  Timing mean_timing;  // in all, averaged over the ranks
  std::optional<ValidationReport> validation;
  std::int64_t chunks_decoded = 0;  // for streamed training data, with what was read ahead
};

// Every rank has its own. Until on_end, a listener must not allocate, except for a validation's metrics.
class Listener {
 public:
  virtual ~Listener() = default;
  virtual void on_iteration(const IterationReport& report) = 0;
  virtual void on_validation(const ValidationReport& /*report*/) {}
  virtual void on_checkpoint(const CheckpointReport& /*report*/) {}

  // A checkpoint follows, so all that was reported must now be safe.
  virtual void flush() {}

  virtual void on_end(const EndReport& report) = 0;
};

using Listeners = std::vector<std::unique_ptr<Listener>>;

}  // namespace tutti
