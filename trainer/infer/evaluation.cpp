#include "trainer/infer/evaluation.h"

#include <set>

#include "runtime/base/error.h"
#include "runtime/math/finite.h"
#include "trainer/infer/scorer.h"

namespace tutti {
namespace {

std::vector<std::string> files_of(const io::Sources& sources) {
  std::vector<std::string> files;
  std::set<std::string_view> seen;
  for (const auto& source : sources) {
    for (const io::Part& part : source->parts()) {
      if (seen.insert(part.array.file).second) files.push_back(part.array.file);
    }
  }
  return files;
}

// If so, a second pass need not run the model again.
bool has_room_for_outputs(const InferenceModel& model, const InferenceData& data, Communicator& communicator) {
  double bytes = 0;
  for (const Head& head : model.heads()) {
    if (!head.loss.settings.has_accuracy()) continue;
    const bool has_labels = ops::takes_labels(head.loss.settings.kind);
    const double target_bytes = has_labels ? 4.0 / static_cast<double>(head.class_axis().length) : 8.0;
    bytes += static_cast<double>(data.largest_local_batch() * (data.tiling() ? data.tiling()->count() : 1)) *
             static_cast<double>(element_count(head.shape)) * (static_cast<double>(size_of(head.dtype)) + target_bytes);
  }
  const std::size_t room = model.spec().data.loading.memory / 16 / communicator.place().local_ranks;
  return communicator.all(bytes <= static_cast<double>(room));
}

struct KeptBatch {
  Scorer* scorer;
  std::int64_t samples;
  std::vector<std::byte> outputs, targets;
};

using Scorers = std::vector<std::unique_ptr<Scorer>>;

Scorers make_scorers(const InferenceModel& model, const EvaluationOptions& options, int ranks) {
  const std::size_t memory = model.spec().data.loading.memory / ranks / model.spec().losses.size();
  Scorers scorers;
  if (model.heads().empty()) std::ranges::transform(model.outputs(), std::back_inserter(scorers), make_loss_scorer);
  for (const Head& head : model.heads()) {
    const ops::LossSettings& loss = head.loss.settings;
    scorers.push_back(loss.has_accuracy() ? make_class_scorer(head, options, memory) : make_regression_scorer(head));
    if (ops::is_dice(loss.kind)) scorers.back() = make_dice_scorer(head, std::move(scorers.back()));
  }
  return scorers;
}

void feed_scorers(const Scorers& scorers, const InferenceModel& model, const InferenceData& data, DataPass& pass,
                  const EvaluationOptions& options, Communicator& communicator) {
  const bool keeps = options.roc_auc && has_room_for_outputs(model, data, communicator);
  std::vector<KeptBatch> kept;
  pass.run(
      [&](std::span<const HeadBatch> batches, std::int64_t tile) {
        if (options.on_batch) options.on_batch(pass, batches, tile);
        for (std::size_t i = 0; i < batches.size(); ++i) {
          const auto& [samples, outputs, targets, weights, is_last_tile, first, round] = batches[i];
          if (!math::all_finite(outputs, model.dtype())) {
            reject("the model gives NaN or infinity for some samples of {}. tutti predict shows which",
                   data.sources().front()->label());
          }
          scorers[i]->add(batches[i]);
          if (!keeps || !model.spec().losses[i].settings.has_accuracy()) continue;
          kept.push_back(
              {scorers[i].get(), samples, {outputs.begin(), outputs.end()}, {targets.begin(), targets.end()}});
        }
      },
      options.on_progress);
  bool wants_more = false;
  for (const auto& scorer : scorers) wants_more |= scorer->begin_second_pass(communicator);
  for (const KeptBatch& batch : kept) batch.scorer->add_again({batch.samples, batch.outputs, batch.targets, {}});
  if (!wants_more || keeps) return;
  pass.run(
      [&](std::span<const HeadBatch> batches, std::int64_t /*tile*/) {
        for (std::size_t i = 0; i < batches.size(); ++i) scorers[i]->add_again(batches[i]);
      },
      options.on_progress);
}

}  // namespace

Evaluation evaluate_run(const SavedRun& run, const EvaluationOptions& options, Communicator& communicator) {
  std::unique_ptr<InferenceModel> model;
  together(communicator, [&] { model = std::make_unique<InferenceModel>(run, true); });
  const InferenceData data(*model, {options.data, options.targets, true, options.most_samples}, communicator);
  DataPass pass(*model, data, communicator);
  const Scorers scorers = make_scorers(*model, options, communicator.place().ranks);
  feed_scorers(scorers, *model, data, pass, options, communicator);
  data.require_unchanged();

  Evaluation evaluation;
  evaluation.files = files_of(data.sources());
  evaluation.weights = run.weights;
  evaluation.iteration = run.iteration;
  evaluation.samples = data.samples();
  evaluation.available_samples = data.available_samples();
  evaluation.notes = run.notes;
  evaluation.notes.insert(evaluation.notes.end(), pass.notes().begin(), pass.notes().end());
  bool is_auc_exact = true;
  for (const LossSpec& loss : run.spec.losses) {
    LossScores scores{loss.name, loss.type, 0, {}, {}, {}};
    scorers[evaluation.losses.size()]->finish(communicator, scores);
    if (scores.loss) evaluation.loss = evaluation.loss.value_or(0) + loss.weight * *scores.loss;
    if (scores.targets == 0) scores.classification.reset();
    is_auc_exact &= !scores.classification || scores.classification->roc_auc_is_exact;
    evaluation.losses.push_back(std::move(scores));
  }
  on_first_rank(communicator, [&] {
    if (std::ranges::max_element(evaluation.losses, {}, &LossScores::targets)->targets > 0) return;
    reject("there is nothing to score: all targets of {} are ignored, missing or padding",
           data.sources()[run.spec.losses[0].target]->label());
  });
  if (!is_auc_exact) {
    evaluation.notes.emplace_back("ROC AUC is estimated from a sample of the positives. Raise data.memory to use all");
  }
  return evaluation;
}

std::vector<ConfusionCell> most_confused(const Classification& classification, std::size_t count) {
  std::vector<ConfusionCell> cells = classification.confusion;
  std::erase_if(cells, [](const ConfusionCell& cell) { return cell.label == cell.predicted; });
  std::ranges::stable_sort(cells, std::greater{}, &ConfusionCell::count);
  cells.resize(std::min(count, cells.size()));
  return cells;
}

}  // namespace tutti
