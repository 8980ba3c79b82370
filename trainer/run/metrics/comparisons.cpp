#include "trainer/run/metrics/comparisons.h"

#include <algorithm>

#include "runtime/base/text.h"
#include "trainer/run/metrics/metric.h"

namespace tutti {
namespace {

// A field that has several roles is read once for each, and the targets follow the inputs.
std::size_t field_named(const RunSpec& spec, const MetricSpec& metric, const std::string& name) {
  const std::vector<io::FieldSpec>& fields = spec.data.fields;
  std::vector<std::string> names;
  std::optional<std::size_t> found;
  for (std::size_t index = 0; index < fields.size(); ++index) {
    if (std::ranges::count(names, fields[index].name) == 0) names.push_back(fields[index].name);
    if (fields[index].name == name && (!found || fields[index].is_target())) found = index;
  }
  if (!found)
    reject("{} names the field '{}', but the model and its losses read only: {}", metric.label, name, join(names));
  return *found;
}

std::size_t compared_output(const ResolvedRun& run, const MetricSpec& metric) {
  std::vector<std::string> names;
  for (const Model::Output& output : run.predictor->outputs()) {
    if (output.name == metric.output) return names.size();
    names.push_back(output.name);
  }
  if (!metric.output.empty())
    reject("{} names the output '{}', but the model's are: {}", metric.label, metric.output, join(names));
  if (names.size() == 1) return 0;
  std::set<std::size_t> paired;
  for (const LossSpec& loss : run.spec->losses) {
    if (loss.has_target() && loss.target_name == metric.target) paired.insert(loss.output);
  }
  if (paired.size() != 1) reject("{} needs 'output', since the model has several: {}", metric.label, join(names));
  return *paired.begin();
}

std::size_t compared_target(const RunSpec& spec, const MetricSpec& metric, std::size_t output) {
  for (const LossSpec& loss : spec.losses) {
    if (loss.has_target() && loss.output == output && (metric.target.empty() || metric.target == loss.target_name))
      return loss.target;
  }
  if (!metric.target.empty()) return field_named(spec, metric, metric.target);
  std::vector<std::string> operands;
  for (const io::FieldSpec& field : spec.data.fields) {
    if (field.role == io::FieldRole::operand && field.name != metric.weights) operands.push_back(field.name);
  }
  if (operands.size() != 1)
    reject("{} needs 'target', since a captured loss does not show which field it compares with the output",
           metric.label);
  return field_named(spec, metric, operands[0]);
}

void copy_if_unmarked(ResolvedRun& run, std::size_t index) {
  const DataSpec& data = run.spec->data;
  const io::FieldSpec& field = data.fields[index];
  const bool has_gaps =
      !field.fill.empty() || field.pad_to > 0 || data.loading.augmentation.crop_size || data.train.rules.patches;
  if (field.is_target() || !has_gaps || std::ranges::count(run.target_copies, index, &TargetCopy::field) > 0) return;
  run.target_copies.push_back({index, field.one_hot ? DType::i32 : master_dtype(run.spec->precision)});
}

}  // namespace

void resolve_metrics(ResolvedRun& run, const RunData& data, std::vector<Model::Input> inputs) {
  const RunSpec& spec = *run.spec;
  run.predictor = run.model;
  if (spec.model.gives_losses) {
    ModelSpec plain = spec.model;
    plain.gives_losses = false;
    inputs.resize(plain.file->input_count);
    run.predictor = std::make_shared<const Model>(plain, inputs, ForwardOptions{.precision = spec.precision});
  }
  for (const MetricSpec& metric : spec.metrics) {
    Comparison own{compared_output(run, metric), 0, std::nullopt};
    own.target = compared_target(spec, metric, own.output);
    copy_if_unmarked(run, own.target);
    if (!metric.weights.empty()) own.weights = field_named(spec, metric, metric.weights);
    const auto index = static_cast<std::size_t>(std::ranges::find(run.comparisons, own) - run.comparisons.begin());
    if (index == run.comparisons.size()) run.comparisons.push_back(own);
    run.metrics.push_back({index, data.fields()[own.target], data.train().sample_shape(own.target)});
  }
  make_metrics(run);
}

}  // namespace tutti
