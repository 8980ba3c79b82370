#include "trainer/spec/rules_spec.h"

#include "io/samples/patch.h"
#include "runtime/base/text.h"
#include "trainer/spec/layout_spec.h"

namespace tutti {
namespace {

io::FieldSpec stored_field(const Setting& data, const Setting& section) {
  io::FieldSpec field = read_layout(data, section);
  if (const auto one_hot = section.find("one_hot")) field.one_hot = one_hot->boolean();
  return field;
}

// If just one field reads this dataset, the column takes that field's step.
io::ColumnSpec read_sampled_column(const Setting& data, const Setting& name) {
  io::ColumnSpec column = read_column(data, name, name.text());
  std::vector<io::FieldSpec> readers;
  for (const Setting& section : field_sections(data)) {
    io::FieldSpec field = stored_field(data, section);
    if (field.dataset == column.name && field.variables().size() == 1) readers.push_back(std::move(field));
  }
  if (!column.field && readers.size() == 1 && readers[0].steps.size() == 1) column.field = readers[0];
  return column;
}

io::ForegroundSpec read_foreground(const Setting& data, const Setting& foreground) {
  foreground.allow({"field", "share"});
  const Setting name = foreground.at("field");
  const std::vector<Setting> sections = field_sections(data);
  const auto section = std::ranges::find(sections, name.text(), [](const Setting& each) { return each.value().key; });
  if (section == sections.end()) name.complain(fmt::format("must name one of the fields: {}", join(field_names(data))));
  io::FieldSpec field = stored_field(data, *section);
  field.role = io::FieldRole::operand;
  return {std::move(field), {}, foreground.get("share", "0.5").number(kZeroToOne)};
}

}  // namespace

io::ColumnSpec read_column(const Setting& data, const Setting& place, const std::string& name) {
  io::ColumnSpec column{place.path(), name, std::nullopt};
  for (const Setting& section : field_sections(data)) {
    io::FieldSpec field = stored_field(data, section);
    if (field.is_constant || field.variables().size() > 1) continue;
    if (field.name == name || (!column.field && field.dataset == name && field.one_hot))
      column.field = std::move(field);
  }
  return column;
}

std::vector<io::Condition> read_where(const Setting& data, const Setting& where) {
  std::vector<io::Condition> conditions;
  for (const Setting& entry : where.entries("{time: {below: 2018-01-01}, quality: [0, 1]}")) {
    io::Condition& condition = conditions.emplace_back();
    condition.column = read_column(data, entry, entry.value().key);
    if (entry.value().kind != Value::Kind::map) {
      condition.values = entry.texts();
      continue;
    }
    entry.allow({"from", "below"});
    if (const auto from = entry.find("from")) condition.from = from->text();
    if (const auto below = entry.find("below")) condition.below = below->text();
    if (!condition.from && !condition.below) entry.complain("needs 'from', 'below' or both");
  }
  return conditions;
}

io::SampleRules read_common_rules(const Setting& data, const std::vector<io::FieldSpec>& fields) {
  const bool has_trajectories = io::has_trajectories(fields);
  std::vector<io::FieldSpec> timed;
  for (const Setting& section : field_sections(data)) {
    io::FieldSpec field = read_layout(data, section);
    if (has_trajectories && !field.step_axis && !field.steps.empty()) {
      section.at("steps").complain("needs 'step_axis', since other fields take their steps from trajectories");
    }
    if (has_trajectories || !field.step_axis) timed.push_back(std::move(field));
  }
  io::SampleRules rules;
  rules.steps = io::steps_of(timed);
  if (const auto patches = data.find("patches")) {
    patches->allow({"size", "per_sample", "foreground"});
    const Setting size = patches->at("size");
    rules.patches = {size.integers(1), patches->get("per_sample", "1").integer(1), std::nullopt};
    if (rules.patches->size.size() > io::kMostPatchAxes)
      size.complain(fmt::format("has over {} axes", io::kMostPatchAxes));
  }
  return rules;
}

void read_training_rules(const Setting& data, io::SampleRules& rules) {
  if (const auto sampling = data.find("sampling")) {
    sampling->allow({"balance", "weights"});
    rules.weights = read_sampled_column(data, sampling->one_of("balance", "weights"));
    rules.balances = sampling->find("balance").has_value();
  }
  if (!rules.patches) return;
  if (const auto foreground = data.at("patches").find("foreground")) {
    rules.patches->foreground = read_foreground(data, *foreground);
  }
}

}  // namespace tutti
