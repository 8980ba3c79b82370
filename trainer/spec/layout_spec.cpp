#include "trainer/spec/layout_spec.h"

#include "io/files/unicode.h"
#include "runtime/base/error.h"

namespace tutti {
namespace {

// Each has its own readers and its own tensor in every prefetched batch.
constexpr std::size_t kMostFields = 1000;
constexpr std::int64_t kMostSteps = 1'000'000;

bool is_list(const Setting& setting) { return setting.value().kind == Value::Kind::list; }

std::string mask_name(const Setting& field) { return field.value().key + "_mask"; }

io::SampleUnit read_unit(const Setting& samples) {
  return samples.choice<io::SampleUnit>(
      {{"rows", io::SampleUnit::row}, {"files", io::SampleUnit::file}, {"groups", io::SampleUnit::group}});
}

std::vector<io::Slice> read_select(const Setting& field) {
  const std::optional<Setting> select = field.find("select");
  if (!select) return {};
  const std::string text = select->text();
  try {
    return io::parse_slices(text);
  } catch (const InputError& error) {
    select->complain(error.what());
  }
}

void read_variables(const Setting& field, io::FieldSpec& spec) {
  if (const auto member = field.find("field")) {
    if (is_list(*member)) spec.members = member->texts();
    spec.member = is_list(*member) ? spec.members.front() : member->text();
  }
  const Setting dataset = field.at("dataset");
  if (!is_list(dataset)) {
    spec.dataset = dataset.text();
    return;
  }
  for (const Setting& entry : dataset.one_or_more()) {
    if (entry.value().kind != Value::Kind::map) {
      spec.joined.push_back({entry.text(), spec.member, {}});
      continue;
    }
    entry.allow({"dataset", "field", "select"});
    const std::optional<Setting> member = entry.find("field");
    if (member && !spec.member.empty()) member->complain("cannot stand beside the field's own 'field'; remove one");
    spec.joined.push_back({entry.at("dataset").text(), member ? member->text() : spec.member, read_select(entry)});
  }
  spec.dataset = spec.joined.front().dataset;
}

std::vector<std::int64_t> read_steps(const Setting& steps) {
  if (steps.value().kind != Value::Kind::map) return steps.integers(-kLargestCount);
  steps.allow({"from", "below", "every"});
  const std::int64_t from = steps.at("from").integer(-kLargestCount);
  const std::int64_t every = steps.get("every", "1").integer(1);
  const std::int64_t below = steps.at("below").integer(from + 1, from + kMostSteps * every);
  std::vector<std::int64_t> list;
  for (std::int64_t step = from; step < below; step += every) list.push_back(step);
  return list;
}

void read_time(const Setting& field, io::FieldSpec& spec) {
  if (const auto steps = field.find("steps")) {
    spec.steps = read_steps(*steps);
    spec.steps_add_axis = steps->value().kind != Value::Kind::scalar;
  }
  if (const auto axis = field.find("step_axis")) spec.step_axis = axis->integer(kLowestAxis);
  if (const auto constant = field.find("constant")) {
    spec.is_constant = constant->boolean();
    if (spec.is_constant && (spec.step_axis || !spec.steps.empty())) {
      constant->complain("means that the dataset has no time; remove it, or 'steps' and 'step_axis'");
    }
  }
}

}  // namespace

std::vector<Setting> field_sections(const Setting& data) {
  const std::optional<Setting> fields = data.find("fields");
  if (!fields) return {data.at("input"), data.at("target")};
  for (const char* key : {"input", "target"}) {
    if (const auto field = data.find(key)) field->complain("cannot stand beside data.fields; move it in there");
  }
  std::vector<Setting> sections = fields->entries("{image: {dataset: images}, label: {dataset: labels}}");
  if (sections.empty() || sections.size() > kMostFields) {
    fields->complain(fmt::format("must have from 1 to {} fields", kMostFields));
  }
  for (const Setting& section : sections) {
    const std::string& name = section.value().key;
    if (name.empty() || name.find_first_of(".=/") != std::string::npos || io::printable(name) != name) {
      section.complain("needs a printable name without '.', '=' or '/'");
    }
  }
  return sections;
}

std::vector<std::string> field_names(const Setting& data) {
  const std::vector<Setting> sections = field_sections(data);
  std::vector<std::string> names;
  names.reserve(sections.size());
  for (const Setting& field : sections) names.push_back(field.value().key);
  for (const Setting& field : sections) {
    const std::optional<Setting> pad_to = field.find("pad_to");
    if (!pad_to) continue;
    if (std::ranges::count(names, mask_name(field)) > 0) {
      pad_to->complain(fmt::format("makes the field '{}', but there is one of that name; rename it", mask_name(field)));
    }
    names.push_back(mask_name(field));
  }
  return names;
}

std::vector<std::string> layout_keys() {
  return {"dataset", "field",     "samples", "sample_axis", "steps",    "step_axis",    "constant",
          "select",  "transpose", "shape",   "pad_to",      "truncate", "channel_axis", "dimensions"};
}

io::FieldSpec read_layout(const Setting& data, const Setting& field) {
  io::FieldSpec spec;
  spec.name = spec.section = field.value().key;
  spec.key = field.path();
  read_variables(field, spec);
  spec.unit = read_unit(data.get("samples", "rows"));
  if (const auto samples = field.find("samples")) spec.unit = read_unit(*samples);
  if (spec.unit == io::SampleUnit::group) spec.groups = data.get("groups", "'*'").text();
  const Setting sample_axis = field.get("sample_axis", "0");
  spec.sample_axis = sample_axis.integer(kLowestAxis);
  if (spec.unit != io::SampleUnit::row && spec.sample_axis != 0) {
    sample_axis.complain("needs 'samples: rows', since a file or a group holds one sample; remove it");
  }
  read_time(field, spec);
  spec.select = read_select(field);
  if (const auto transpose = field.find("transpose")) spec.transpose = transpose->integers(kLowestAxis);
  if (const auto shape = field.find("shape")) spec.shape = shape->integers(1);
  if (const auto pad_to = field.find("pad_to")) spec.pad_to = pad_to->integer(1);
  if (const auto truncate = field.find("truncate")) {
    spec.truncates = truncate->boolean();
    if (spec.truncates && spec.pad_to == 0) truncate->complain("needs 'pad_to', the length to cut to");
  }
  const bool gives_axis = field.find("channel_axis").has_value();
  const Setting axis = field.get("channel_axis", spec.pad_to > 0 ? "-1" : "0");
  if (!gives_axis) axis.value().where = kImpliedByModel;
  spec.channel_axis = axis.integer(kLowestAxis);
  if (const auto dimensions = field.find("dimensions")) spec.dimensions = dimensions->texts();
  return spec;
}

io::FieldSpec mask_of(const Setting& data, const Setting& field) {
  io::FieldSpec mask = read_layout(data, field);
  mask.name = mask_name(field);
  mask.channel_axis = 0;
  return mask;
}

}  // namespace tutti
