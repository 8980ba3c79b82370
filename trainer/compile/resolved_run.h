#pragma once

#include <memory>

#include "io/checkpoint/checkpoint_file.h"
#include "io/samples/batch_order.h"
#include "runtime/comm/communicator.h"
#include "runtime/device/device.h"
#include "trainer/model/delivery.h"
#include "trainer/model/model.h"
#include "trainer/spec/run_spec.h"

namespace tutti {

// Where a replica runs.
struct RankSetting {
  RankPlace place;
  DeviceTraits traits;
  // A node's ranks keep one copy of the sparse tables and of what is frozen.
  bool shared = false;
};

// What a metric compares. Several metrics may share one.
struct Comparison {
  std::size_t output = 0;  // of the predictor
  std::size_t target = 0;  // among the fields, as are the weights
  std::optional<std::size_t> weights;

  bool operator==(const Comparison&) const = default;
};

// An input or an operand has no mark for what is missing, padding or another tile's. If a metric compares one,
// validation reads it once more as a target. That copy follows the batch's other fields, and stays on the host.
struct TargetCopy {
  std::size_t field = 0;
  DType dtype = DType::f32;
};

struct ResolvedMetric {
  std::size_t comparison = 0;
  io::FieldSpec target;  // with what has been measured
  Shape target_shape;    // of a sample, as the field has it
};

// A spec, with what the data, the devices and an earlier job have settled. A training plan is a function of this alone.
struct ResolvedRun {
  std::shared_ptr<const RunSpec> spec;
  std::shared_ptr<const Model> model;
  std::vector<Delivery> fields;  // for each of the spec's
  RankSetting setting;
  io::BatchOrder order;
  std::vector<io::BatchOrder> validation_orders;  // of data.validation, and then of each extra set
  // For metrics: the model, or if that gives captured losses, the same model with its own outputs.
  std::shared_ptr<const Model> predictor;
  std::vector<Comparison> comparisons;
  std::vector<TargetCopy> target_copies;
  std::vector<ResolvedMetric> metrics;  // for each of the spec's, if the run validates
  io::Progress start;                   // later than 0 if the run is resumed
  std::int64_t iterations = 0;
  std::int64_t sync_every = 1;
  // What recomputation is to bring a training step's activations down to: 0 for as far as it can. Absent for none.
  std::optional<std::size_t> activation_limit;
  bool is_period_open = false;  // `every: auto`, until steps have been timed

  // The samples that a rank's tensors have room for.
  [[nodiscard]] std::int64_t local_batch() const { return order.largest_local_batch(); }
  [[nodiscard]] BatchFacts batch_facts() const {
    return {order.batch_size, order.batch_size / order.ranks, order.ranks};
  }
  [[nodiscard]] ops::LossSettings settings_of(const LossSpec& loss) const {
    return loss.settings_for(model->outputs()[loss.output].sample);
  }
  [[nodiscard]] const io::BatchOrder& order_of(bool training, std::size_t set = 0) const {
    return training || validation_orders.empty() ? order : validation_orders[set];
  }
  // The targets of a full local batch, or under dice or a captured loss its samples.
  [[nodiscard]] double divisor_of(const LossSpec& loss) const {
    const bool counts_samples = !loss.has_target() || ops::is_dice(loss.settings.kind);
    return static_cast<double>(local_batch() * (counts_samples ? 1 : element_count(fields[loss.target].sample)));
  }
  // The first loss that has a class for each pixel, or null.
  [[nodiscard]] const LossSpec* segmentation_loss() const;

  // The same run at another place, or with another local batch. All its batches are full.
  [[nodiscard]] ResolvedRun moved_to(const RankSetting& where, std::int64_t rows) const;
};

// Whether the run would use shared memory if the device can work on it and there is room.
bool wants_shared_memory(const RunSpec& spec, RankPlace place);

}  // namespace tutti
