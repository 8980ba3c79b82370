#include "trainer/spec/field_specs.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "runtime/base/error.h"

namespace tutti {
namespace {

using io::FieldRole;

// What the layers and the losses take one field for.
struct Uses {
  bool as_input = false;
  bool as_values = false;  // an input, or the target of a regression
  bool as_weights = false;
  bool by_model_file = false;
  bool as_operand = false;  // of a captured loss
  bool as_target = false;
  bool as_classes = false;  // a target of classes, or of yes and no
  bool as_yes_or_no = false;
  std::optional<std::int64_t> channel_axis;
};

Uses uses_of(const std::string& name, const ModelSpec& model, const ModelOutline& outline,
             const std::vector<LossSpec>& losses) {
  Uses uses;
  uses.as_values = uses.as_input = std::ranges::count(outline.inputs(), name) > 0;
  if (uses.as_input) uses.channel_axis = outline.input_axis(name);
  const io::ModelFile::Field* const field = model.file ? model.file->find_field(name) : nullptr;
  uses.by_model_file = field != nullptr;
  if (field != nullptr && model.gives_losses && !uses.as_input) {
    uses.as_operand = true;
    uses.as_values = field->kind == io::ValueKind::real;
    uses.as_target = uses.as_classes = !uses.as_values;
  }
  for (const LossSpec& loss : losses) {
    uses.as_weights |= loss.weights_name == name;
    if (loss.target_name != name) continue;
    uses.as_target = true;
    (loss.settings.has_accuracy() ? uses.as_classes : uses.as_values) = true;
    uses.as_yes_or_no |= loss.settings.kind == ops::LossKind::binary_cross_entropy;
    if (!uses.channel_axis) uses.channel_axis = outline.output_axis(model.outputs[loss.output].layer);
  }
  return uses;
}

// Only a captured model can deal with NaN.
std::vector<double> read_fill(const Setting& fill, bool may_keep) {
  if (may_keep && fill.is("nan")) return {NAN};
  return fill.is("mean") ? std::vector{0.0} : fill.numbers(kAnyNumber);
}

void read_normalisation(const Setting& field, io::FieldSpec& spec) {
  const Setting mean = field.get("mean", "0");
  const Setting deviation = field.get("std", "1");
  spec.measured = {mean.is("auto"), deviation.is("auto")};
  if (!spec.measured.mean) spec.mean = mean.numbers(kAnyNumber);
  if (!spec.measured.deviation) spec.deviation = deviation.numbers(kPositive);
}

void read_classes(const Setting& target, bool takes_labels, io::FieldSpec& spec) {
  const Setting one_hot = target.get("one_hot", "false");
  spec.one_hot = one_hot.boolean();
  spec.first_class = target.get("first_class", "0").integer(-kLargestCount);
  if (spec.one_hot && !takes_labels) one_hot.complain("needs the loss cross_entropy or dice; remove it");
  if (spec.one_hot && spec.first_class != 0) one_hot.complain("counts classes from 0; remove 'first_class'");
  if (const auto classes = target.find("classes")) {
    spec.class_names = classes->texts();
    std::set<std::string_view> seen;
    for (const std::string& name : spec.class_names) {
      if (!seen.insert(name).second) classes->complain(fmt::format("lists '{}' twice", name));
    }
  }
}

void refuse_class_keys(const Setting& target) {
  const auto one_hot = target.find("one_hot");
  const auto first_class = target.find("first_class");
  if (target.find("classes") || (one_hot && one_hot->boolean()) ||
      (first_class && first_class->integer(-kLargestCount) != 0)) {
    target.complain("holds values under this loss, not classes; remove 'one_hot', 'first_class' and 'classes'");
  }
}

void settle_channel_axis(const Setting& field, std::optional<std::int64_t> axis, io::FieldSpec& spec) {
  Value& entry = field.at("channel_axis").value();
  const bool goes_by_channel =
      spec.measured.any() || spec.mean.size() > 1 || spec.deviation.size() > 1 || spec.fill.size() > 1;
  if (entry.where != kImpliedByModel || !goes_by_channel) return;
  spec.channel_axis_origin = axis ? io::AxisOrigin::model : io::AxisOrigin::unknown;
  if (axis) entry.text = std::to_string(spec.channel_axis = *axis);
}

// With the keys of all its uses.
io::FieldSpec read_field(const Setting& data, const Setting& field, const Uses& uses) {
  std::vector<std::string> keys = layout_keys();
  keys.insert(keys.end(), {"fill", "mean", "std"});
  if (uses.as_target || !(uses.as_values || uses.as_weights))
    keys.insert(keys.end(), {"one_hot", "first_class", "classes"});
  field.allow(keys);
  io::FieldSpec spec = read_layout(data, field);
  if (const auto fill = field.find("fill")) spec.fill = read_fill(*fill, uses.by_model_file && uses.as_values);
  if ((uses.as_classes || uses.as_weights) && !uses.as_values && (field.find("mean") || field.find("std"))) {
    field.complain(fmt::format("holds {}, which cannot be normalised; remove 'mean' and 'std'",
                               uses.as_classes ? "classes" : "weights"));
  }
  if (uses.as_classes) read_classes(field, !uses.as_yes_or_no, spec);
  if (uses.as_target && !uses.as_classes) refuse_class_keys(field);
  if (uses.as_values) read_normalisation(field, spec);
  spec.measured.fill =
      (uses.as_input || uses.as_weights || uses.as_operand) && !spec.fill.empty() && field.at("fill").is("mean");
  settle_channel_axis(field, uses.channel_axis, spec);
  return spec;
}

// Without the keys that belong to the field's other uses.
io::FieldSpec in_role(io::FieldSpec spec, FieldRole role, bool holds_classes = false) {
  spec.role = role;
  spec.holds_classes = holds_classes;
  if (holds_classes || role == FieldRole::weight) {
    spec.mean = {0};
    spec.deviation = {1};
    spec.measured = {.fill = !holds_classes && spec.measured.fill};
  }
  if (!holds_classes) {
    spec.one_hot = false;
    spec.first_class = 0;
    spec.class_names.clear();
  }
  return spec;
}

bool takes_same_targets(const LossSpec& a, const LossSpec& b) {
  const auto what = [](const LossSpec& loss) {
    return std::tuple(loss.target_name, loss.output, ops::takes_labels(loss.settings.kind),
                      loss.settings.has_accuracy(), loss.settings.ignored_class);
  };
  return what(a) == what(b);
}

}  // namespace

std::vector<io::FieldSpec> read_fields(const Setting& data, const ModelSpec& model, const ModelOutline& outline,
                                       DType precision, std::vector<LossSpec>& losses) {
  std::map<std::string, io::FieldSpec> by_name;
  bool has_groups = false;
  for (const Setting& section : field_sections(data)) {
    const std::string& name = section.value().key;
    by_name[name] = read_field(data, section, uses_of(name, model, outline, losses));
    if (by_name[name].pad_to > 0) {
      const io::FieldSpec mask = mask_of(data, section);
      by_name[mask.name] = mask;
    }
    has_groups |= by_name[name].unit == io::SampleUnit::group;
  }
  if (const auto groups = data.find("groups"); groups && !has_groups) groups->complain("needs 'samples: groups'");

  std::vector<io::FieldSpec> fields;
  for (const std::string& name : outline.inputs()) {
    io::FieldSpec& input = fields.emplace_back(in_role(by_name[name], FieldRole::input));
    input.is_sequence = outline.input_axis(name) == -1;
    if (const auto value = outline.padding_value(name)) input.padding = {*value, precision};
    if (input.channel_axis_origin == io::AxisOrigin::unknown && outline.has_axis_behind_reshape(name)) {
      input.channel_axis_origin = io::AxisOrigin::behind_reshape;
    }
  }
  if (model.gives_losses) {
    for (const io::ModelFile::Field& field : std::span(model.file->fields).subspan(model.file->input_count)) {
      fields.push_back(in_role(by_name[field.name], FieldRole::operand, field.kind != io::ValueKind::real));
    }
    return fields;
  }
  for (LossSpec& loss : losses) {
    const LossSpec& first =
        *std::ranges::find_if(losses, [&](const auto& each) { return takes_same_targets(each, loss); });
    loss.target = &first == &loss ? fields.size() : first.target;
    if (&first != &loss) continue;
    fields.push_back(in_role(by_name[loss.target_name], FieldRole::target, loss.settings.has_accuracy()));
    fields.back().is_scored = true;
  }
  for (LossSpec& loss : losses) {
    if (loss.weights_name.empty()) continue;
    loss.weights = fields.size();
    fields.push_back(in_role(by_name[loss.weights_name], FieldRole::weight));
  }
  return fields;
}

std::vector<io::FieldSpec> read_fields(const Setting& data) {
  std::vector<io::FieldSpec> fields;
  for (const Setting& section : field_sections(data)) {
    const std::optional<Setting> fill = section.find("fill");
    const bool is_scaled = section.find("mean") || section.find("std") || (fill && fill->is("mean"));
    const std::string& name = section.value().key;
    const FieldRole role =
        name == "input" ? FieldRole::input : (name == "target" ? FieldRole::target : FieldRole::operand);
    const Uses uses{.as_values = true,
                    .by_model_file = true,
                    .as_operand = role != FieldRole::target,
                    .as_target = true,
                    .as_classes = !is_scaled,
                    .channel_axis = std::nullopt};
    fields.push_back(in_role(read_field(data, section, uses), role, !is_scaled));
    if (fields.back().pad_to > 0) fields.push_back(in_role(mask_of(data, section), FieldRole::operand));
  }
  std::ranges::stable_partition(fields, &io::FieldSpec::is_input);
  return fields;
}

}  // namespace tutti
