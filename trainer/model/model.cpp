#include "trainer/model/model.h"

#include <algorithm>
#include <ranges>

#include "runtime/base/text.h"
#include "runtime/ops/control.h"
#include "runtime/ops/sequence.h"
#include "runtime/passes/usage.h"

namespace tutti {
namespace {

// `tensors`, and all that they are computed from.
std::set<TensorId> with_ancestors(const Graph& graph, std::set<TensorId> tensors) {
  for (const Node& node : graph.nodes() | std::views::reverse) {
    if (std::ranges::any_of(node.outputs, [&](TensorId id) { return id != kNoTensor && tensors.contains(id); })) {
      tensors.insert(node.inputs.begin(), node.inputs.end());
    }
  }
  return tensors;
}

}  // namespace

Model::Model(ModelSpec spec, std::vector<Input> inputs, ForwardOptions options)
    : spec_(std::move(spec)), inputs_(std::move(inputs)) {
  if (is_captured()) {
    adopt_file(options);
    return;
  }
  Graph graph;
  options.control = graph.add_tensor(ops::StepControl::type());
  std::vector<TensorId> values;
  values.reserve(inputs_.size());
  const auto rows = std::max<std::int64_t>(options.batch.largest_local(), 1);
  for (const Input& input : inputs_) {
    values.push_back(
        graph.add_tensor({concatenate({rows}, input.sample.empty() ? Shape{1} : input.sample), options.precision}));
  }
  ModelBuilder builder(spec_, graph, parameters_, options);
  const std::vector<ModelValue> results = build(builder, values);
  layers_ = builder.summaries();
  check_inputs(graph, builder, values);
  check_all_layers_count(graph, results);
  for (const auto& [tensor, mask, count] : results) {
    const std::string& name = spec_.outputs[outputs_.size()].layer;
    outputs_.push_back({name, std::ranges::find(layers_, name, &LayerSummary::name)->label(),
                        axes_from(graph.shape(tensor), 1),
                        mask == kNoTensor ? std::nullopt : std::optional(graph.shape(mask)[1])});
  }
}

std::vector<ModelValue> Model::forward(Graph& graph, const std::vector<TensorId>& inputs,
                                       const ForwardOptions& options) const {
  graph.allow_bf16_factors(options.rounds_factors);
  std::vector<ModelValue> outputs;
  if (is_captured()) {
    outputs = build_from_file(graph, inputs, options, nullptr);
  } else {
    ParameterStore known = parameters_;
    ModelBuilder builder(spec_, graph, known, options);
    outputs = build(builder, inputs);
  }
  graph.allow_bf16_factors(false);
  return outputs;
}

std::vector<ModelValue> Model::build(ModelBuilder& builder, const std::vector<TensorId>& inputs) const {
  TensorId first = kNoTensor;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    builder.add_input(inputs_[i].name, inputs[i],
                      concatenate({builder.graph().shape(inputs[i])[0]}, inputs_[i].sample));
    if (inputs_[i].name == spec_.first_input) first = inputs[i];
  }
  builder.apply(spec_.layers, first);
  std::vector<ModelValue> outputs;
  for (const auto& [layer, named_at] : spec_.outputs) {
    if (const std::optional<ModelValue> value = builder.output_of(layer)) {
      outputs.push_back(*value);
      continue;
    }
    std::vector<std::string> names;
    for (const LayerSummary& summary : builder.summaries()) names.push_back(summary.name);
    reject("{} is '{}', but no layer has that name. Did you mean '{}'?", named_at, layer, nearest(layer, names));
  }
  return outputs;
}

void Model::check_inputs(const Graph& graph, const ModelBuilder& builder, const std::vector<TensorId>& inputs) {
  std::set<TensorId> masks;
  for (const Node& node : graph.nodes()) {
    if (node.as<ops::FindPadding>() != nullptr) masks.insert(node.outputs[0]);
  }
  const std::set<TensorId> masked = with_ancestors(graph, masks);
  const Usage usage(graph);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Input& input = inputs_[i];
    input.is_masked = masked.contains(inputs[i]);
    input.ids = builder.id_range(inputs[i]);
    if (!input.ids && input.sample.empty()) input.sample = {1};
    if (!input.ids || usage[inputs[i]].reads == 0) continue;
    reject(
        "{}: the field '{}' holds the ids of layer {} (embedding), but another layer takes it for values; start every "
        "branch with an embedding",
        std::ranges::find(layers_, input.ids->layer, &LayerSummary::name)->where, input.name, input.ids->layer);
  }
}

void Model::check_all_layers_count(const Graph& graph, const std::vector<ModelValue>& outputs) const {
  std::set<TensorId> results;
  for (const ModelValue& output : outputs) results.insert(output.tensor);
  const std::set<TensorId> needed = with_ancestors(graph, results);
  for (const LayerSummary& layer : layers_ | std::views::reverse) {
    if (needed.contains(layer.tensor)) continue;
    reject("{} feeds no loss, so it would never be trained. Name it in a `from` or a loss's `output`, or remove it",
           layer.label());
  }
}

double Model::forward_flops() const {
  double flops = 0;
  for (const LayerSummary& layer : layers_) flops += layer.depth == 0 ? layer.flops : 0;
  return flops;
}

}  // namespace tutti
