#include "trainer/infer/inference_model.h"

#include <algorithm>

#include "runtime/ops/control.h"
#include "runtime/ops/layout.h"
#include "runtime/passes/fuse.h"
#include "runtime/passes/verify.h"
#include "trainer/model/delivery.h"

namespace tutti {
namespace {

std::vector<Model::Input> recorded_inputs(const RunSpec& spec) {
  std::vector<Model::Input> inputs;
  for (const io::FieldSpec& field : spec.data.fields) {
    if (!field.is_input()) break;
    const auto shape = spec.data.earlier.sample_shapes.find(field.name);
    if (shape == spec.data.earlier.sample_shapes.end()) {
      reject("{} does not give the shape of a sample. Add, for example, --set 'data.sample_shapes.{}=[1, 28, 28]'",
             spec.path, field.name);
    }
    inputs.push_back({field.name, shape->second, std::nullopt});
  }
  return inputs;
}

}  // namespace

InferenceModel::InferenceModel(SavedRun run)
    : run_(std::move(run)), model_(spec().model, recorded_inputs(spec()), {.precision = spec().precision}) {
  for (const Model::Input& input : model_.inputs()) {
    const io::FieldSpec& field = spec().data.fields[inputs_.size()];
    inputs_.push_back({input, field, normalisation_of(field, input.sample)});
  }
  for (const LossSpec& loss : spec().losses) heads_.emplace_back(spec(), loss, model_.outputs()[loss.output]);
  if (const auto varying = std::ranges::find_if(heads_, &Head::varies_over_pixels); varying != heads_.end()) {
    run_.notes.push_back(varying->target.key +
                         "'s mean and std differ from pixel to pixel, so only the central crop is covered");
    for (Head& head : heads_) head.pixel_map.reset();
  }
  for (const Head& head : heads_) {
    if (head.loss.output == outputs_.size()) outputs_.push_back(head);
  }
}

bool InferenceModel::tiles() const {
  return std::ranges::any_of(heads_, [](const Head& head) { return head.pixel_map.has_value(); });
}

InferenceGraph InferenceModel::graph(std::int64_t rows, std::int64_t room, const std::vector<bool>& as_bytes) const {
  InferenceGraph result;
  Graph& graph = result.graph;
  const TensorId control = graph.add_tensor(ops::StepControl::type(), {Region::exchange, 0});
  Place next{Region::exchange, round_up(sizeof(ops::StepControl), kAlignment)};
  std::vector<TensorId> values;
  for (const Input& input : inputs_) {
    Delivery delivery{input.sample, input.ids ? DType::i32 : dtype(), input.normalisation.mean, {}};
    if (values.size() < as_bytes.size() && as_bytes[values.size()]) delivery.dtype = DType::u8;
    for (const double deviation : input.normalisation.deviation) delivery.gain.push_back(1 / deviation);
    result.inputs.push_back(graph.add_tensor(delivery.type(rows), next));
    next.offset += round_up(delivery.type(room).bytes(), kAlignment);
    values.push_back(delivery.convert(graph, result.inputs.back(), spec().precision));
  }
  result.outputs = model_.forward(graph, values, {.precision = spec().precision, .control = control});
  for (std::size_t index = 0; auto& [tensor, mask] : result.outputs) {
    tensor = ops::cast(graph, ops::to_layout(graph, tensor, Layout::row_major), dtype());
    if (!model_.outputs()[index++].has_padding()) mask = kNoTensor;
  }
  std::vector<TensorId> kept;
  for (const auto& [tensor, mask] : result.outputs) kept.insert(kept.end(), {tensor, mask});
  std::erase(kept, kNoTensor);
  result.folds = fold_batch_norms(graph, kept);
  fuse(graph, {.kept = kept});
  // A view runs no kernel, but as the last reader it keeps a result's memory from being used again.
  for (const TensorId id : kept) graph.apply(make_op<ops::View>(), {id}, graph.type(id));
  verify(graph);
  return result;
}

}  // namespace tutti
