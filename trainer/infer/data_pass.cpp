#include "trainer/infer/data_pass.h"

#include <cmath>
#include <cstring>

#include "io/loader/memory_plan.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/comm/watch.h"
#include "runtime/cpu/threads.h"
#include "trainer/infer/prediction_layout.h"

namespace tutti {
namespace {

constexpr std::int64_t kMebibyte = 1 << 20;

// Training's batch size says nothing of what is fast here, so it counts only if it was given for this command, or
// if a captured model's results may depend on it.
std::optional<std::int64_t> given_room(const RunSpec& spec, int ranks) {
  const bool may_mix = spec.model.file && (spec.model.gives_losses || spec.model.file->predict.mixes_samples);
  if (!spec.data.batch_is_override && !may_mix) return std::nullopt;
  return ceil_div<std::int64_t>(spec.data.batch_size, spec.data.batch_is_per_rank ? 1 : ranks);
}

// On the CPU, activations that stay in the cache, but enough rows for a matrix product to pay for reading its weights.
std::int64_t fast_room(const InferenceModel& model, const Device& device) {
  constexpr std::int64_t kTileRows = 16;
  const auto sample_bytes = static_cast<std::int64_t>(replica_bytes(model, device, 2 * kTileRows) / kTileRows / 2) + 1;
  const std::int64_t threads = device.traits().is_host ? cpu::thread_count() : 64;
  const std::int64_t fewest = std::clamp<std::int64_t>(256 * kMebibyte / sample_bytes, 1, 2 * kTileRows);
  const std::int64_t most = std::clamp<std::int64_t>(128 * threads, 256, 1024);
  const std::int64_t room = std::clamp(16 * kMebibyte * threads / sample_bytes, fewest, most);
  return room < kTileRows ? room : room / kTileRows * kTileRows;
}

// `output_bytes` are those of a whole sample, which may be many tiles.
std::int64_t choose_room(const InferenceModel& model, const Device& device, std::int64_t largest_local_batch,
                         std::int64_t output_bytes, int ranks) {
  const std::optional<std::int64_t> given = given_room(model.spec(), ranks);
  const std::int64_t usual = std::min(fast_room(model, device), ceil_div(256 * kMebibyte, output_bytes));
  std::int64_t room = std::min(given.value_or(usual), largest_local_batch);
  const ParameterStore& state = model.state();
  const std::size_t weights = state.parameter_bytes() + state.statistic_bytes() + state.table_bytes();
  const std::size_t budget = device.memory_budget();
  // Half is left to the kernels' workspace, and to the loader.
  while (!given && room > 1 && weights + 2 * replica_bytes(model, device, room) > budget) room /= 2;
  if (const std::size_t activations = replica_bytes(model, device, room); weights + activations > budget) {
    reject("the model does not fit in {}: its weights take {}, a batch of {} takes {}, and a rank has {}{}",
           device.traits().is_host ? "memory" : "GPU memory", format_bytes(weights), room, format_bytes(activations),
           format_bytes(budget), room > 1 ? ". Lower data.batch_size" : "");
  }
  return room;
}

}  // namespace

DataPass::DataPass(const InferenceModel& model, const InferenceData& data, Communicator& communicator,
                   Feedback* feedback)
    : model_(model),
      communicator_(communicator),
      feedback_(feedback),
      has_targets_(data.has_targets()),
      draws_(data.draws()),
      first_position_(data.first_position()),
      opened_(open_device(communicator, model.spec().device)) {
  constexpr std::int64_t kRoundBytes = 4 * kMebibyte;
  constexpr std::int64_t kMostRoundBatches = 8;
  Device& device = *opened_.device;
  std::int64_t output_bytes = 0;
  for (const Head& head : model.outputs()) {
    output_bytes +=
        element_count(PredictionLayout(head, data).shape()) * std::int64_t(size_of(head.prediction_dtype()));
  }
  if (feedback != nullptr) output_bytes = element_count({output_bytes, feedback->rounds()});
  std::int64_t room = 0;
  together(communicator, [&] {
    room = choose_room(model, device, data.largest_local_batch(), output_bytes, communicator.place().ranks);
  });
  room = communicator.minimum(room);
  batches_ = ceil_div(data.largest_local_batch(), room);
  round_batches_ = std::clamp<std::int64_t>(kRoundBytes / (room * output_bytes), 1, kMostRoundBatches);

  report_phase(RankPhase::reading_checkpoint);
  weights_.emplace(model, device, communicator);
  report_phase(RankPhase::reading_data);
  split_ = data.open(room);
  together(communicator, [&] {
    if (!split_) return;
    opened_.notes.insert(opened_.notes.end(), split_->notes().begin(), split_->notes().end());
    prefetcher_.emplace(*split_, io::fit_prefetch(split_->fields(), room, model.spec().data.prefetch), device);
    const io::BatchOrder& order = split_->order();
    std::vector rooms{room, order.local_batch(order.batches_per_epoch() - 1).size()};
    if (rooms.back() == 0 || rooms.back() == room) rooms.pop_back();
    replica_.emplace(*weights_, device, rooms, data.delivers_bytes());
  });
}

void DataPass::run(const Visit& visit, const std::function<void(double)>& end_round) {
  const std::int64_t own_batches = split_ ? split_->order().batches_per_epoch() : 0;
  report_phase(RankPhase::computing);
  for (std::int64_t first = 0; first < batches_; first += round_batches_) {
    const std::int64_t end = std::min(first + round_batches_, batches_);
    together(communicator_, [&] {
      for (std::int64_t batch = first; batch < std::min(end, own_batches); ++batch) {
        for (std::int64_t tile = 0; tile < split_->order().tiles; ++tile) run_batch(visit, tile);
      }
    });
    end_round(static_cast<double>(end) / static_cast<double>(batches_));
  }
}

// NOLINTBEGIN(bugprone-unchecked-optional-access): a rank that has batches has a prefetcher and a replica
void DataPass::run_batch(const Visit& visit, std::int64_t tile) {
  const io::Batch& batch = prefetcher_->front();
  batch_ = &batch;
  const std::int64_t samples = batch.positions.size();
  if (samples > 0) {
    for (std::size_t index = 0; index < model_.inputs().size(); ++index) {
      const std::span rows = replica_->input(index).first(samples);
      std::memcpy(rows.data(), batch.tensors[index].get(), rows.size());
    }
    const std::int64_t rounds = feedback_ != nullptr ? feedback_->rounds() : 1;
    for (std::int64_t round = 0; round < rounds; ++round) {
      if (feedback_ != nullptr) feedback_->advance(round, batch, *replica_);
      // A model that draws random numbers gets new ones in each round.
      replica_->run(samples, first_position_ + batch.positions.begin + round * draws_);
      std::vector<HeadBatch> heads;
      for (const Head& head : has_targets_ ? model_.heads() : model_.outputs()) {
        HeadBatch& result = heads.emplace_back(batch_of(head, batch));
        result.is_last_tile = tile + 1 == split_->order().tiles;
        result.first = batch.positions.begin;
        result.round = round;
      }
      visit(heads, tile);
    }
  }
  prefetcher_->pop();
}

HeadBatch DataPass::batch_of(const Head& head, const io::Batch& batch) {
  const std::int64_t samples = batch.positions.size();
  HeadBatch result{samples, replica_->output(head.loss.output).first(samples), {}, {}};
  if (!has_targets_) return result;
  const auto values_of = [&]<class T>(T, std::size_t field) {
    return std::span(reinterpret_cast<T*>(batch.tensors[field].get()),
                     samples * element_count(split_->sample_shape(field)));
  };
  const auto take_targets = [&]<class T>(T missing, std::size_t step_length) {
    const std::span targets = values_of(missing, head.loss.target);
    const auto* mask = reinterpret_cast<const std::int32_t*>(replica_->mask(head.loss.output).data);
    for (std::size_t i = 0; mask != nullptr && i < targets.size(); ++i) {
      if (mask[i / step_length] == 0) targets[i] = missing;
    }
    return std::as_bytes(targets);
  };
  result.targets = ops::takes_labels(head.loss.settings.kind) ? take_targets(std::int32_t{math::kNoLabel}, 1)
                                                              : take_targets(std::nan(""), head.shape.back());
  if (head.loss.weights) result.weights = values_of(0.0, *head.loss.weights);
  return result;
}
// NOLINTEND(bugprone-unchecked-optional-access)

}  // namespace tutti
