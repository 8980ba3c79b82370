#include "trainer/infer/inference_model.h"

#include <algorithm>

#include "runtime/ops/control.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/strided.h"
#include "runtime/passes/fuse.h"
#include "runtime/passes/verify.h"
#include "trainer/model/delivery.h"

namespace tutti {
namespace {

std::vector<Model::Input> recorded_inputs(const RunSpec& spec) {
  std::vector<Model::Input> inputs;
  for (const io::FieldSpec& field : spec.data.fields) {
    if (spec.model.gives_losses ? !field.enters_model() : !field.is_input()) break;
    const auto shape = spec.data.earlier.sample_shapes.find(field.name);
    if (shape == spec.data.earlier.sample_shapes.end()) {
      reject("{} does not give the shape of a sample. Add, for example, --set 'data.sample_shapes.{}=[1, 28, 28]'",
             spec.path, field.name);
    }
    inputs.push_back({field.name, shape->second, std::nullopt});
  }
  return inputs;
}

SavedRun with_purpose(SavedRun run, bool for_scores) {
  run.spec.model.gives_losses &= for_scores;
  return run;
}

}  // namespace

InferenceModel::InferenceModel(SavedRun run, bool for_scores)
    : run_(with_purpose(std::move(run), for_scores)),
      model_(spec().model, recorded_inputs(spec()), {.precision = spec().precision}) {
  for (const Model::Input& input : model_.inputs()) {
    const io::FieldSpec& field = spec().data.fields[inputs_.size()];
    inputs_.push_back({input, field, normalisation_of(field, input.sample)});
  }
  for (const LossSpec& loss : spec().losses) {
    if (loss.has_target()) heads_.emplace_back(spec(), loss, model_.outputs()[loss.output]);
  }
  if (const auto varying = std::ranges::find_if(heads_, &Head::varies_over_pixels); varying != heads_.end()) {
    run_.notes.push_back(varying->target.key +
                         "'s mean and std differ from pixel to pixel, so only the central crop is covered");
    for (Head& head : heads_) head.pixel_map.reset();
  }
  for (const Model::Output& output : model_.outputs()) {
    const auto head = std::ranges::find(heads_, outputs_.size(), [](const Head& each) { return each.loss.output; });
    outputs_.push_back(head != heads_.end() ? *head : Head(spec(), LossSpec::without_target(outputs_.size()), output));
  }
}

bool InferenceModel::tiles() const {
  if (spec().model.gives_losses) return true;  // wherever validation does
  const auto has_pixels = [](const Head& head) { return head.pixel_map.has_value(); };
  return std::ranges::any_of(heads_.empty() ? outputs_ : heads_, has_pixels);
}

std::int64_t InferenceModel::least_rows() const {
  const auto& file = spec().model.file;
  return !file || spec().model.gives_losses || file->predict.mixes_samples ? 1 : file->predict.least_batch;
}

InferenceGraph InferenceModel::graph(bool is_host, std::int64_t rows, std::int64_t room,
                                     const std::vector<bool>& as_bytes) const {
  InferenceGraph result;
  Graph& graph = result.graph;
  const DType activations = spec().activation_dtype(is_host);
  const TensorId control = graph.add_tensor(ops::StepControl::type(), {Region::exchange, 0});
  Place next{Region::exchange, round_up(sizeof(ops::StepControl), kAlignment)};
  std::vector<TensorId> values;
  for (const Input& input : inputs_) {
    Delivery delivery{input.sample, input.ids ? DType::i32 : dtype(), input.normalisation.mean, {}};
    if (values.size() < as_bytes.size() && as_bytes[values.size()]) delivery.dtype = DType::u8;
    for (const double deviation : input.normalisation.deviation) delivery.gain.push_back(1 / deviation);
    result.inputs.push_back(graph.add_tensor(delivery.type(rows), next));
    next.offset += round_up(delivery.type(room).bytes(), kAlignment);
    values.push_back(delivery.convert(graph, result.inputs.back(), model_.input_dtype(activations)));
  }
  result.outputs = model_.forward(graph, values,
                                  {.precision = activations,
                                   .control = control,
                                   .seed = spec().seed,
                                   .rounds_factors = activations != spec().precision});
  for (std::size_t index = 0; auto& [tensor, mask, count] : result.outputs) {
    if (count != kNoTensor) {
      ops::StridedBuilder builder(graph);
      const ops::Strided both = builder.concat({builder.whole(tensor), builder.whole(count)}, 0, dtype());
      tensor = builder.dense(both.with_new_axis(0, rows), dtype());
    }
    tensor = ops::cast(graph, ops::to_layout(graph, tensor, Layout::row_major), dtype());
    if (!model_.outputs()[index++].has_padding()) mask = kNoTensor;
  }
  std::vector<TensorId> kept;
  for (const auto& [tensor, mask, count] : result.outputs) kept.insert(kept.end(), {tensor, mask});
  std::erase(kept, kNoTensor);
  result.folds = fold_batch_norms(graph, kept);
  fuse(graph, {.kept = kept});
  keep_to_end(graph, kept);
  verify(graph);
  return result;
}

}  // namespace tutti
