#include "trainer/infer/evaluation.h"

#include <set>

#include "runtime/base/error.h"
#include "runtime/math/finite.h"
#include "trainer/infer/scorer.h"

namespace tutti {
namespace {

struct KeptBatch {
  std::int64_t samples;
  std::vector<std::byte> outputs, targets;
};

DataRequest request_of(const EvaluationOptions& options) {
  if (options.data.empty()) return {{}, options.most_samples};
  return {{options.data, options.targets.empty() ? options.data : options.targets}, options.most_samples};
}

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
  const bool has_labels = model.spec().loss.kind == ops::LossKind::cross_entropy;
  const double target_bytes = has_labels ? 4.0 / static_cast<double>(model.class_axis().length) : 8.0;
  const double bytes = static_cast<double>(data.largest_local_batch()) *
                       static_cast<double>(element_count(model.output_shape())) *
                       (static_cast<double>(size_of(model.dtype())) + target_bytes);
  const std::size_t room = model.spec().data.loading.memory / 16 / communicator.place().local_ranks;
  return communicator.minimum(bytes <= static_cast<double>(room) ? 1 : 0) == 1;
}

}  // namespace

Evaluation evaluate_run(const SavedRun& run, const EvaluationOptions& options, Communicator& communicator) {
  std::unique_ptr<InferenceModel> model;
  together(communicator, [&] { model = std::make_unique<InferenceModel>(run); });
  const InferenceData data(*model, request_of(options), communicator);
  DataPass pass(*model, data, communicator);

  const bool has_classes = run.spec.loss.has_accuracy();
  const std::unique_ptr<Scorer> scorer =
      has_classes ? make_class_scorer(*model, options, communicator.place().ranks) : make_regression_scorer(*model);
  const bool keeps = has_classes && options.roc_auc && has_room_for_outputs(*model, data, communicator);
  std::vector<KeptBatch> kept;
  pass.run(
      [&](const OutputBatch& batch) {
        if (!math::all_finite(batch.outputs, model->dtype())) {
          reject("the model gives NaN or infinity for some samples of {}. tutti predict shows which",
                 data.sources().front()->label());
        }
        scorer->add(batch);
        if (!keeps) return;
        kept.push_back({batch.samples,
                        {batch.outputs.begin(), batch.outputs.end()},
                        {batch.targets.begin(), batch.targets.end()}});
      },
      options.on_progress);
  if (scorer->begin_second_pass(communicator)) {
    for (KeptBatch& batch : kept) scorer->add_again({batch.samples, batch.outputs, batch.targets});
    if (!keeps) pass.run([&](const OutputBatch& batch) { scorer->add_again(batch); }, options.on_progress);
  }

  data.require_unchanged();

  Evaluation evaluation;
  evaluation.files = files_of(data.sources());
  evaluation.weights = run.weights;
  evaluation.iteration = run.iteration;
  evaluation.loss_name = run.spec.loss_name;
  evaluation.samples = data.samples();
  evaluation.available_samples = data.available_samples();
  evaluation.notes = run.notes;
  evaluation.notes.insert(evaluation.notes.end(), pass.notes().begin(), pass.notes().end());
  scorer->finish(communicator, evaluation);
  if (evaluation.targets == 0) {
    throw JobError(fmt::format("there is nothing to score: all targets of {} are ignored, missing or padding",
                               data.sources().back()->label()),
                   true);
  }
  if (evaluation.classification && !evaluation.classification->roc_auc_is_exact) {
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
