// The parts of Model that take a model file in place of layers.

#include "runtime/ops/control.h"
#include "runtime/passes/verify.h"
#include "trainer/model/captured_graph.h"
#include "trainer/model/model.h"

namespace tutti {
namespace {

void fit_input(Model::Input& input, const io::ModelFile& file) {
  const io::ModelFile::Field& field = *file.find_field(input.name);
  const auto is_number = [](const Shape& sample) { return sample.empty() || sample == Shape{1}; };
  if (input.sample != field.sample && !(is_number(input.sample) && is_number(field.sample))) {
    reject("samples of the field '{0}' have shape {1}, but '{2}' was captured with shape {3}. {4}", input.name,
           to_string(input.sample), file.path, to_string(field.sample),
           element_count(input.sample) == element_count(field.sample)
               ? "Rearrange them with the field's `transpose` or `shape`"
               : "Check the field, or capture the model with an example of that shape");
  }
  constexpr std::int64_t kEnd = std::int64_t{1} << 31U;
  const Range range = field.range.value_or(field.kind == io::ValueKind::boolean ? Range{0, 2} : Range{-kEnd, kEnd});
  if (field.kind != io::ValueKind::real) input.ids = {"", range.end, range.begin, field.ignored};
  if (!input.ids && input.sample.empty()) input.sample = {1};
}

CapturedGraph::Fields by_field(const std::vector<Model::Input>& inputs, const std::vector<TensorId>& tensors) {
  CapturedGraph::Fields fields;
  for (std::size_t i = 0; i < tensors.size(); ++i) fields[inputs[i].name] = tensors[i];
  return fields;
}

// A model may give more in training, under other names, but its first output is the same.
const io::FileGraph::Named& find_output(const io::FileGraph& graph, const ModelSpec::Output& wanted, bool is_first) {
  const auto found = std::ranges::find(graph.outputs, wanted.layer, &io::FileGraph::Named::name);
  if (found != graph.outputs.end()) return *found;
  if (!is_first || graph.outputs.empty())
    reject("{}: the output '{}' is missing in training mode", wanted.named_at, wanted.layer);
  return graph.outputs.front();
}

}  // namespace

void Model::adopt_file(ForwardOptions options) {
  const io::ModelFile& file = *spec_.file;
  parameters_ = captured_state(file, spec_.freezing, options.precision);
  Graph graph;
  options.control = graph.add_tensor(ops::StepControl::type(), {Region::exchange});
  // Inference has no batch yet, so any that its graphs can take stands in.
  const auto stand_in = std::max<std::int64_t>({2, file.evaluate.least_batch, file.predict.least_batch});
  const std::int64_t rows = options.batch.size > 0 ? options.batch.largest_local() : stand_in;
  std::vector<TensorId> values;
  for (Input& input : inputs_) {
    fit_input(input, file);
    const DType dtype = input.ids ? DType::i32 : input_dtype(options.precision);
    values.push_back(graph.add_tensor({concatenate({rows}, input.sample), dtype}, {Region::exchange}));
  }
  for (const ModelValue& result : build_from_file(graph, values, options, &layers_)) {
    const std::size_t index = outputs_.size();
    const std::string& name = spec_.gives_losses ? file.train.losses[index].name : spec_.outputs[index].layer;
    outputs_.push_back({name, fmt::format("{}: the output '{}'", file.path, name),
                        spec_.gives_losses ? Shape{2} : axes_from(graph.shape(result.tensor), 1), std::nullopt});
  }
  // A fault in the other graphs should not come to light only after training.
  if (options.training) {
    const CapturedGraph::Fields fields = by_field(inputs_, values);
    options.training = false;
    for (const io::FileGraph* other : {&file.evaluate, &file.predict, &file.metrics}) {
      const CapturedGraph trial(file, *other, parameters_, graph, fields, rows, options);
    }
  }
  try {
    verify(graph);
  } catch (const std::runtime_error& error) {
    reject("the model file '{}' is damaged: {}", file.path, error.what());
  }
}

std::vector<ModelValue> Model::captured_metrics(Graph& graph, const std::vector<TensorId>& inputs,
                                                const ForwardOptions& options) const {
  std::vector<ModelValue> results;
  if (spec_.captured_metrics().empty()) return results;
  const io::ModelFile& file = *spec_.file;
  const CapturedGraph::Fields fields = by_field(inputs_, inputs);
  CapturedGraph captured(file, file.metrics, parameters_, graph, fields, graph.shape(inputs[0])[0], options);
  for (const io::FileGraph::Named& term : file.metrics.losses) results.push_back(captured.loss(term));
  return results;
}

std::vector<ModelValue> Model::build_from_file(Graph& graph, const std::vector<TensorId>& inputs,
                                               const ForwardOptions& options,
                                               std::vector<LayerSummary>* modules) const {
  const io::ModelFile& file = *spec_.file;
  const CapturedGraph::Fields fields = by_field(inputs_, inputs);
  const io::FileGraph& source = options.training ? file.train : (spec_.gives_losses ? file.evaluate : file.predict);
  CapturedGraph captured(file, source, parameters_, graph, fields, graph.shape(inputs[0])[0], options);
  if (captured.modules().empty()) reject("the model in '{}' computes nothing", file.path);
  if (modules != nullptr) *modules = captured.modules();
  std::vector<ModelValue> results;
  for (std::size_t i = 0; spec_.gives_losses && i < source.losses.size(); ++i) {
    results.push_back(captured.loss(source.losses[i]));
  }
  for (std::size_t i = 0; !spec_.gives_losses && i < spec_.outputs.size(); ++i) {
    results.push_back({captured.output(find_output(source, spec_.outputs[i], i == 0))});
  }
  return results;
}

}  // namespace tutti
