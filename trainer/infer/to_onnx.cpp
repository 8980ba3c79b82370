#include "trainer/infer/to_onnx.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include "io/formats/onnx/translation.h"
#include "runtime/base/error.h"
#include "runtime/ops/control.h"
#include "trainer/infer/onnx/file_translation.h"

namespace tutti {
namespace {

constexpr std::int64_t kStandInBatch = 2;  // an axis of length 1 could end up anywhere in a view

float narrow(double value, const std::string& what) {
  if (!(std::abs(value) <= std::numeric_limits<float>::max())) {
    reject("{} holds {}, but the ONNX model is fp32, which cannot", what, value);
  }
  return static_cast<float>(value);
}

std::map<std::string, std::vector<float>> read_weights(const InferenceModel& model) {
  std::map<std::string, std::vector<float>> weights;
  for (const StateTensor& tensor : model.state().tensors()) weights[tensor.name].reserve(tensor.type.count());
  const auto append = [&](const StateTensor& piece, const std::vector<double>& values) {
    const bool may_be_a_mask = model.model().is_captured() && piece.place.region != Region::parameters;
    std::ranges::transform(
        values, std::back_inserter(weights[piece.name]), [&, what = "tensor " + piece.name](double value) {
          return may_be_a_mask && !std::isfinite(value) ? static_cast<float>(value) : narrow(value, what);
        });
  };
  model.run().read_weights(model.state(), {[](const StateTensor& /*piece*/) { return true; }, append});
  return weights;
}

// The constant value(channel), in a shape that goes with a sample.
template <class Value>
std::string per_channel(OnnxBuilder& onnx, const Normalisation& normalisation, const Shape& sample, Value value) {
  const std::int64_t channels = std::ssize(normalisation.mean);
  Shape shape = channels == 1 ? Shape{} : sample;  // whole, if the channels are none of its axes
  std::int64_t step = 1;
  for (std::size_t axis = 0; channels > 1 && axis < sample.size(); ++axis) {
    if (sample[axis] != channels || element_count(axes_from(sample, axis + 1)) != normalisation.channel_length)
      continue;
    shape = concatenate({channels}, Shape(sample.size() - axis - 1, 1));
    step = normalisation.channel_length;
  }
  std::vector<float> values(element_count(shape));
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = narrow(value(normalisation.channel(i * step)), "the normalisation");
  }
  return onnx.floats(shape, std::move(values));
}

std::string normalised_input(OnnxBuilder& onnx, const InferenceModel::Input& input) {
  std::string x = input.name;
  if (input.ids) return x;
  const Normalisation& norm = input.normalisation;
  const auto constant = [&](auto value) { return per_channel(onnx, norm, input.sample, value); };
  if (!norm.fill.empty()) {
    x = onnx.add("Where", {onnx.add("IsNaN", {x}), constant([&](std::size_t c) { return norm.fill[c]; }), x});
  }
  if (norm.is_identity()) return x;
  x = onnx.add("Sub", {x, constant([&](std::size_t c) { return norm.mean[c]; })});
  // Far from zero, rounding the mean to fp32 would shift all values by a good part of their spread.
  const auto rest = [&](std::size_t c) { return norm.mean[c] - static_cast<float>(norm.mean[c]); };
  bool rest_matters = false;
  for (std::size_t c = 0; c < norm.mean.size(); ++c) rest_matters |= std::abs(rest(c)) > 1e-6 * norm.deviation[c];
  if (rest_matters) x = onnx.add("Sub", {x, constant(rest)});
  return onnx.add("Div", {x, constant([&](std::size_t c) { return norm.deviation[c]; })});
}

std::string raw_output(OnnxBuilder& onnx, const Head& head, const std::string& y) {
  const Normalisation& norm = head.normalisation;
  if (norm.is_identity()) return y;
  const auto constant = [&](const std::vector<double>& values) {
    return per_channel(onnx, norm, head.shape, [&](std::size_t c) { return values[c]; });
  };
  const std::string scaled = onnx.add("Mul", {y, constant(norm.deviation)});
  if (!norm.needs_fp64()) return onnx.add("Add", {scaled, constant(norm.mean)});
  // Constants are fp32, and three of them add up to any fp64 mean.
  std::string sum = onnx.cast(scaled, OnnxType::f64);
  std::vector<double> rest = norm.mean;
  for (int part = 0; part < 3; ++part) {
    sum = onnx.add("Add", {sum, onnx.cast(constant(rest), OnnxType::f64)});
    for (double& value : rest) value -= static_cast<float>(value);
  }
  return sum;
}

void translate_nodes(Translation& onnx) {
  const Graph& graph = onnx.graph();
  std::set<const Node*> included;
  for (const Node& node : graph.nodes()) {
    for (const Node* part : parts_of_recurrence(graph, node)) included.insert(part);
  }
  for (const Node& node : graph.nodes()) {
    if (included.contains(&node)) continue;
    onnx.enter_layer(node.layer);
    std::optional<std::string> value;
    for (const auto family : {translate_general, translate_spatial, translate_sequential}) {
      if (!value) value = family(onnx, node);
    }
    if (!value) reject("layer {} cannot be exported: ONNX has no form of its op {}", node.layer, node.op->name());
    onnx.define(node.outputs[0], *value);
  }
}

std::vector<std::string> normalised_inputs(OnnxBuilder& onnx, const InferenceModel& model) {
  std::vector<std::string> values;
  for (const InferenceModel::Input& input : model.inputs()) {
    onnx.enter_layer(input.name);
    values.push_back(normalised_input(onnx, input));
  }
  return values;
}

// In ONNX, no two values share a name.
std::string port_name(const InferenceModel& model, const Head& head) {
  return head.name + (std::ranges::count(model.inputs(), head.name, &InferenceModel::Input::name) > 0 ? ".output" : "");
}

OnnxModel with_ports(OnnxBuilder& onnx, const InferenceModel& model, const std::vector<std::string>& outputs) {
  std::vector<std::string> results;
  for (const Head& head : model.outputs()) {
    onnx.enter_layer(head.name);
    results.push_back(raw_output(onnx, head, outputs[head.loss.output]));
  }

  OnnxModel result = onnx.take();
  for (const InferenceModel::Input& input : model.inputs()) {
    result.inputs.push_back({input.name, input.ids ? OnnxType::i64 : OnnxType::f32, input.sample});
  }
  for (const Head& head : model.outputs()) {
    const std::string name = port_name(model, head);
    result.nodes.push_back({"Identity", {results[head.loss.output]}, {name}, {}});
    result.outputs.push_back({name, head.normalisation.needs_fp64() ? OnnxType::f64 : OnnxType::f32, head.shape});
    if (head.target.class_names.empty()) continue;
    const std::string classes =
        nlohmann::json(head.target.class_names).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    if (head.loss.output == 0) result.metadata["classes"] = classes;
    if (model.spec().names_outputs) result.metadata[head.name + "_classes"] = classes;
  }
  return result;
}

// The layers as they are, with nothing fused or folded: a runtime does that in its own way.
OnnxModel from_layers(const InferenceModel& model) {
  Graph graph;
  const TensorId control = graph.add_tensor(ops::StepControl::type());
  std::vector<TensorId> inputs;
  for (const InferenceModel::Input& input : model.inputs()) {
    inputs.push_back(
        graph.add_tensor({concatenate({kStandInBatch}, input.sample), input.ids ? DType::i32 : model.dtype()}));
  }
  const std::vector<ModelValue> results =
      model.model().forward(graph, inputs, {.precision = model.dtype(), .control = control});

  Translation onnx(graph, model.state(), read_weights(model));
  for (std::size_t i = 0; const std::string& value : normalised_inputs(onnx, model)) onnx.define(inputs[i++], value);
  translate_nodes(onnx);
  std::vector<std::string> outputs(results.size());
  std::ranges::transform(results, outputs.begin(), [&](const ModelValue& y) { return onnx.value(y.tensor); });
  return with_ports(onnx, model, outputs);
}

OnnxModel from_model_file(const InferenceModel& model) {
  OnnxBuilder onnx;
  FileTranslation::Sources sources{.weights = read_weights(model)};
  for (std::size_t i = 0; const std::string& value : normalised_inputs(onnx, model)) {
    const InferenceModel::Input& input = model.inputs()[i++];
    sources.fields[input.name] = {value, input.ids ? OnnxType::i64 : OnnxType::f32, with_batch(input.sample)};
    sources.port_names.insert(input.name);
  }
  for (const Head& head : model.outputs()) sources.port_names.insert(port_name(model, head));
  return with_ports(onnx, model, FileTranslation(onnx, *model.spec().model.file, std::move(sources)).outputs());
}

}  // namespace

OnnxModel to_onnx(const InferenceModel& model) {
  return model.model().is_captured() ? from_model_file(model) : from_layers(model);
}

}  // namespace tutti
