#include "trainer/diagnostics/report/likely_targets.h"

#include "io/files/unicode.h"
#include "runtime/comm/solo_communicator.h"
#include "trainer/infer/own_data.h"
#include "trainer/infer/predict/output.h"

namespace tutti {
namespace {

struct Pairing {
  io::FieldSpec target;
  ops::LossKind kind;
};

Shape long_sides(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// The only field that has a label for each position of the output, or a yes or no for each of its values.
std::optional<Pairing> likely_labels(const RunSpec& spec, const Head& output) {
  std::vector<Pairing> found;
  for (const io::FieldSpec& field : spec.data.fields) {
    const auto stored = spec.data.earlier.sample_shapes.find(field.name);
    if (field.role != io::FieldRole::operand || field.is_mask() || field.is_constant ||
        stored == spec.data.earlier.sample_shapes.end()) {
      continue;
    }
    for (const ops::LossKind kind : {ops::LossKind::binary_cross_entropy, ops::LossKind::cross_entropy}) {
      const Shape wanted = axes_from(ops::target_type({concatenate({1}, output.shape)}, kind).shape, 1);
      // Masks often come as real numbers.
      const bool may_hold_labels = field.holds_classes || (output.shape.size() > 2 && field.name != output.name &&
                                                           field.mean == std::vector{0.0} && ops::takes_labels(kind));
      if (!may_hold_labels || long_sides(stored->second) != long_sides(wanted)) continue;
      if (field.name == output.name) return Pairing{field, kind};
      found.push_back({field, kind});
      break;
    }
  }
  if (std::ranges::any_of(found, [](const Pairing& each) { return each.target.holds_classes; })) {
    std::erase_if(found, [](const Pairing& each) { return !each.target.holds_classes; });
  }
  return found.size() == 1 ? std::optional(found[0]) : std::nullopt;
}

std::optional<Pairing> pairing_of(const RunSpec& spec, const Head& output, const std::vector<std::string>& yes_or_no) {
  if (output.shape.empty()) return std::nullopt;
  const std::optional<io::FieldSpec> values = predict::likely_target(spec, output);
  if (!values) return likely_labels(spec, output);
  const bool is_binary = std::ranges::count(yes_or_no, values->name) > 0;
  return Pairing{*values, is_binary ? ops::LossKind::binary_cross_entropy : ops::LossKind::mse};
}

// The files are found, and checked against the record, while the fields are still those of training.
void pin_validation_files(SavedRun& run) {
  SoloCommunicator alone;
  io::FileEntries files = find_validation_files(run, alone);
  for (std::vector<std::string>& list : files) {
    for (std::string& file : list) file = io::glob_of(file);
  }
  DataSpec& data = run.spec.data;
  (data.validation && data.has_validation_files() ? *data.validation : data.train).entries = std::move(files);
  run.overrides.emplace_back("data=");  // as if the user had named them
}

}  // namespace

std::optional<SavedRun> with_likely_targets(const SavedRun& run, const std::vector<std::string>& yes_or_no) {
  const InferenceModel model(run);
  SavedRun scored = run;
  pin_validation_files(scored);
  RunSpec& spec = scored.spec;
  spec.model.gives_losses = false;
  spec.losses.clear();
  for (std::size_t index = 0; index < model.outputs().size(); ++index) {
    Head output = model.outputs()[index];
    output.name = model.model().outputs()[index].name;
    const std::optional<Pairing> pairing = pairing_of(run.spec, output, yes_or_no);
    if (!pairing) continue;
    const auto field = std::ranges::find(spec.data.fields, pairing->target.name, &io::FieldSpec::name);
    if (field->is_target()) continue;  // of an earlier output
    LossSpec& loss = spec.losses.emplace_back(LossSpec::without_target(index));
    loss.name = output.name;
    loss.settings.kind = pairing->kind;
    loss.target_name = field->name;
    loss.target = field - spec.data.fields.begin();
    if (const auto* stored = spec.model.file->find_field(field->name)) loss.settings.ignored_class = stored->ignored;
    *field = pairing->target;
    field->role = io::FieldRole::target;
    field->is_scored = true;
    field->holds_classes = loss.settings.has_accuracy();
  }
  return spec.losses.empty() ? std::nullopt : std::optional(std::move(scored));
}

}  // namespace tutti
