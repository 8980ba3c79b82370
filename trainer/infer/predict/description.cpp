#include "trainer/infer/predict/description.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "trainer/spec/layout_spec.h"

namespace tutti::predict {
namespace {

using AxisKind = FieldAxis::Kind;

constexpr std::size_t kMostNotes = 5;

std::vector<FieldAxis> unnamed_axes(const Shape& shape) {
  std::vector<FieldAxis> axes;
  for (const std::int64_t length : shape) axes.push_back({AxisKind::other, "", first_numbers(length), {}});
  return axes;
}

// Pairs the axes up from the end, for as long as their lengths agree. Gives how many it has named.
template <class Allows>
int name_from_end(std::vector<FieldAxis>& axes, const std::vector<FieldAxis>& known, Allows allows) {
  int named = 0;
  auto source = known.rbegin();
  for (std::size_t axis = axes.size(); axis-- > 0;) {
    if (axes[axis].kind != AxisKind::other) continue;
    while (source != known.rend() && source->length() == 1 && axes[axis].length() > 1) ++source;
    if (source != known.rend() && source->length() > 1 && axes[axis].length() == 1) continue;
    if (source == known.rend() || source->length() != axes[axis].length() || !allows(axis, *source)) break;
    axes[axis] = *source++;
    ++named;
  }
  return named;
}

// What is known of a target's first axes without its files: the steps, and then the variables.
void name_by_run_file(std::vector<FieldAxis>& axes, const io::FieldSpec& target) {
  if (!target.select.empty() || !target.transpose.empty() || !target.shape.empty()) return;
  auto axis = axes.begin();
  if (target.steps_add_axis) {
    if (axis == axes.end() || axis->length() != std::ssize(target.steps)) return;
    *axis++ = {AxisKind::steps, "step", target.steps, {}};
  }
  if (axis == axes.end() || axis->length() != std::ssize(target.joined)) return;
  *axis = {AxisKind::channels, "channel", axis->picks, {}};
  for (const io::VariableSpec& variable : target.joined) axis->labels.push_back(last_name(variable.dataset));
}

std::optional<std::size_t> class_axis_of(const Output& output) {
  if (!ops::takes_labels(output.head.loss.settings.kind) || !output.head.loss.has_target()) return std::nullopt;
  return output.head.shape.size() > 2 ? 0 : output.layout.shape().size() - 1;
}

io::FieldSpec field_or_dataset(const RunSpec& spec, const std::string& name, io::SampleUnit unit) {
  Value document = spec.document;
  const Setting data = Setting(document, "").at("data");
  for (const Setting& field : field_sections(data)) {
    if (field.value().key == name) return read_layout(data, field);
  }
  io::FieldSpec dataset;
  dataset.dataset = name;
  dataset.unit = unit;
  return dataset;
}

void list_as_coordinate(OutputArray& array, const std::string& name) {
  if (name.find(' ') != std::string::npos) return;
  std::string& list = array.attributes["coordinates"];
  list += (list.empty() ? "" : " ") + name;
}

}  // namespace

Description::Description(const InferenceModel& model, const InferenceData& data, const std::vector<Output>& outputs,
                         RolloutSteps rollout, const std::vector<std::string>& kept)
    : model_(model), data_(data), outputs_(outputs), rollout_(rollout), steps_(outputs.size()) {
  const auto fitness = [&](std::size_t input) {
    const io::FieldSpec& spec = model.inputs()[input].field;
    const io::Source& source = *data.sources()[input];
    return std::tuple(!spec.is_constant, source.has_frame_for_each_anchor(), !source.dimensions().empty());
  };
  for (std::size_t input = 0; input < model.inputs().size(); ++input) {
    if (fitness(input) > fitness(lead_)) lead_ = input;
    const io::StoredArray& first = data.sources()[input]->parts().front().array;
    root_.has_dimensions |= !dimensions_of(open_(first.file), first).empty();
  }
  for (const Output& output : outputs) {
    root_.outputs.emplace_back();
    root_.claim(output.head.name);
    try {
      targets_.push_back(output.target && !varies(output) ? data.survey_first_file(*output.target) : nullptr);
    } catch (const InputError&) {  // new data seldom has its targets
      targets_.emplace_back();
    }
  }
  root_.claim("predictions");
  Scope scope{root_, 0, {}};
  for (std::size_t output = 0; output < outputs.size(); ++output) {
    if (!varies(outputs[output])) add_output(scope, output);
  }
  add_sample_labels(kept);
}

// The predictions are right without them.
void Description::unless_unreadable(const std::function<void()>& read_coordinates) {
  try {
    read_coordinates();
  } catch (const InputError& error) {
    if (notes_.size() < kMostNotes) notes_.push_back(fmt::format("some coordinates are left out: {}", error.what()));
  }
}

bool Description::varies(const Output& output) const {
  const auto& extents = data_.sources().front()->samples().extents;
  const auto differs = [&](const auto& entry) { return entry.second != extents.begin()->second; };
  return output.patch_axis && std::ranges::any_of(extents, differs);
}

Contents Description::of_sample(std::int64_t sample) {
  Contents contents;
  contents.has_dimensions = root_.has_dimensions;
  for (const Output& output : outputs_) {
    contents.outputs.emplace_back();
    contents.claim(output.head.name);
  }
  Scope scope{contents, sample, {}};
  for (std::size_t output = 0; output < outputs_.size(); ++output) {
    if (varies(outputs_[output])) add_output(scope, output);
  }
  return contents;
}

FieldAxes Description::output_axes(std::size_t index, std::int64_t sample) const {
  const Output& output = outputs_[index];
  const Shape shape = output.whole_shape(*data_.sources().front(), sample);
  FieldAxes result{unnamed_axes(shape), nullptr};
  const io::FieldSpec target = output.target.value_or(io::FieldSpec{});
  const std::optional<std::size_t> class_axis = class_axis_of(output);
  if (class_axis) {
    FieldAxis& classes = result.axes[*class_axis];
    classes.kind = AxisKind::channels;
    classes.name = index == 0 ? "classes" : output.head.name + "_classes";
    if (std::ssize(target.class_names) == classes.length()) classes.labels = target.class_names;
  }
  if (targets_[index]) {
    FieldAxes known = axes_of(*targets_[index], target, 0);
    const bool is_flattened =
        shape.size() == 1 && !class_axis && known.axes.size() > 1 && shape[0] == element_count(lengths_of(known.axes));
    if (is_flattened && (root_.has_dimensions || target.steps_add_axis)) return known;
    result.part = known.part;
    if (name_from_end(result.axes, known.axes, [](auto&&...) { return true; }) > 0) return result;
  }
  if (!class_axis) name_by_run_file(result.axes, target);
  // Equal lengths alone may be chance, as with three channels and three levels.
  const auto is_likely = [&](std::size_t axis, const FieldAxis& known) {
    const bool was_trained_on = std::ranges::count(target.dimensions, known.name, last_name) > 0;
    return known.kind == AxisKind::stored && (was_trained_on || (axis > 0 && target.dimensions.empty()));
  };
  const FieldAxes unnamed = result;
  int most = 0;
  for (std::size_t input = 0; input < model_.inputs().size() && root_.has_dimensions; ++input) {
    const FieldAxes known = axes_of(*data_.sources()[input], model_.inputs()[input].field, sample);
    std::vector<FieldAxis> axes = unnamed.axes;
    if (const int named = name_from_end(axes, known.axes, is_likely); named > most) {
      most = named;
      result = {std::move(axes), known.part};
    }
  }
  return result;
}

// The rounds continue the output's own axis of steps if that comes first, and else get one of their own.
void Description::add_rollout_axis(const Output& output, std::vector<FieldAxis>& axes, Shape& shape) const {
  shape.insert(shape.begin(), rollout_.rounds);
  const auto has_steps = [](const InferenceModel::Input& input) { return !input.field.steps.empty(); };
  Shape first;
  if (output.target && (!output.target->steps.empty() || std::ranges::any_of(model_.inputs(), has_steps))) {
    first = steps_taken(*output.target);
  }
  if (!axes.empty() && axes.front().kind == AxisKind::steps) {
    first = axes.front().picks;
    axes.erase(axes.begin());
  } else if (first.size() != 1) {
    for (FieldAxis& axis : axes) axis.kind = axis.kind == AxisKind::steps ? AxisKind::other : axis.kind;
    axes.insert(axes.begin(), {AxisKind::other, "round", first_numbers(rollout_.rounds), {}});
    return;
  }
  FieldAxis steps{AxisKind::steps, "step", {}, {}};
  for (std::int64_t round = 0; round < rollout_.rounds; ++round) {
    for (const std::int64_t step : first) steps.picks.push_back(step + round * rollout_.stride);
  }
  axes.insert(axes.begin(), std::move(steps));
}

void Description::add_output(Scope& scope, std::size_t index) {
  const Output& output = outputs_[index];
  FieldAxes field = output_axes(index, scope.sample);
  OutputArray array;
  array.name = output.head.name;
  array.shape = output.whole_shape(*data_.sources().front(), scope.sample);
  array.value_bytes = output.value_bytes();
  array.class_names = output.head.target.class_names;
  if (output.target && output.target->steps.size() == 1) steps_[index].steps = output.target->steps;
  if (rollout_.rounds > 0) {
    add_rollout_axis(output, field.axes, array.shape);
    steps_[index] = {};
  }
  array.written_shape = lengths_of(field.axes);
  for (const FieldAxis& axis : field.axes) {
    array.dimensions.push_back(
        add_dimension(scope, axis, fmt::format("{}_axis_{}", array.name, array.dimensions.size())));
    if (axis.kind == AxisKind::steps) steps_[index] = {axis.picks, array.dimensions.back()};
  }
  if (class_axis_of(output) && array.shape.size() == 1) array.class_axis = 0;
  if (field.part != nullptr && root_.has_dimensions) unless_unreadable([&] { add_grid(scope, field, array); });
  if (const auto& source = targets_[index];
      source && output.has_target_units && !output.head.target.holds_classes && source->variables().size() == 1) {
    const io::StoredArray& stored = source->parts().front().array;
    array.attributes.merge(attributes_to_copy(open_(stored.file), stored.name));
  }
  scope.contents.outputs[index] = std::move(array);
}

std::string Description::add_dimension(Scope& scope, const FieldAxis& axis, const std::string& made_up_name) {
  for (const auto& [known, name] : scope.dimensions) {
    const bool is_same =
        std::tie(known.name, known.picks, known.labels) == std::tie(axis.name, axis.picks, axis.labels);
    if (is_same && !axis.name.empty()) return name;
  }
  std::string name = scope.contents.claim(axis.name.empty() ? made_up_name : axis.name);
  scope.dimensions.emplace_back(axis, name);
  if (axis.kind == AxisKind::steps || !axis.labels.empty()) {
    const Labels values = axis.labels.empty() ? Labels::of(axis.picks) : Labels::of(axis.labels);
    scope.contents.labels.push_back({name, {name}, {axis.length()}, values, {}});
  }
  return name;
}

bool Description::differs_between_files(const std::string& name, const Labels& values) {
  std::set<std::pair<std::string, std::string>> seen;
  for (const io::Part& part : data_.sources()[lead_]->parts()) {
    io::ArrayFile& file = open_(part.array.file);
    const std::optional<std::string> path = file.find_near(part.array.name, name);
    if (!path || !seen.emplace(part.array.file, *path).second) continue;
    if (Labels::read(file, file.describe(*path)).same_as(values)) continue;
    notes_.push_back(
        fmt::format("'{}' is not the same in all files, so it is left out. --keep copies each one's", name));
    return true;
  }
  return false;
}

// The coordinates that lie along nothing but the output's axes.
void Description::add_grid(Scope& scope, const FieldAxes& field, OutputArray& array) {
  const io::StoredArray& stored = field.part->array;
  for (const std::string& path : io::find_coordinates(open_(stored.file), stored)) {
    const io::StoredArray coordinate = open_(stored.file).describe(path);
    const Shape shape(coordinate.shape.begin(), coordinate.shape.end() - (coordinate.ends_in_letters ? 1 : 0));
    LabelArray labels{last_name(path), {}, {}, {}, attributes_to_copy(open_(stored.file), path)};
    std::vector<std::string> names = coordinate.dimensions;
    if (names.empty()) names = {path};
    std::vector<Shape> picks;
    for (std::size_t own = 0; own < std::min(shape.size(), names.size()); ++own) {
      const auto axis = std::ranges::find(field.axes, last_name(names[own]), &FieldAxis::name);
      if (axis == field.axes.end() || axis->kind != AxisKind::stored || std::ranges::max(axis->picks) >= shape[own])
        break;
      picks.push_back(axis->picks);
      labels.dimensions.push_back(array.dimensions[axis - field.axes.begin()]);
      labels.shape.push_back(axis->length());
    }
    if (picks.empty() || picks.size() != shape.size() || coordinate.is_ragged() || !coordinate.inner_shape.empty())
      continue;
    const bool is_scale = picks.size() == 1 && last_name(names[0]) == labels.name;
    if (is_scale) labels.name = labels.dimensions[0];
    const LabelArray* known = scope.contents.find(labels.name);
    if (known == nullptr || known->dimensions != labels.dimensions) {
      const Labels values = Labels::read(open_(stored.file), coordinate);
      if (&scope.contents == &root_ && differs_between_files(last_name(path), values)) continue;
      labels.values = values.take(flat_indices(shape, picks));
      if (!is_scale) labels.name = scope.contents.claim(labels.name);
      scope.contents.labels.push_back(labels);
    }
    if (!is_scale) list_as_coordinate(array, labels.name);
  }
}

void Description::add_by_sample(LabelArray array) {
  const bool is_scale =
      array.name == root_.sample_dimension && root_.find(array.name) == nullptr && array.shape.size() == 1;
  if (!is_scale) array.name = root_.claim(array.name);
  array.dimensions[0] = root_.sample_dimension;
  for (std::size_t axis = 1; axis < array.dimensions.size(); ++axis) {
    if (array.dimensions[axis].empty())
      array.dimensions[axis] = root_.claim(fmt::format("{}_axis_{}", array.name, axis - 1));
  }
  for (std::optional<OutputArray>& output : root_.outputs) {
    const auto is_shared = [&](const std::string& name) {
      return output && std::ranges::count(output->dimensions, name) > 0;
    };
    if (output && !is_scale && std::all_of(array.dimensions.begin() + 1, array.dimensions.end(), is_shared)) {
      list_as_coordinate(*output, array.name);
    }
  }
  root_.labels.push_back(std::move(array));
}

// The time coordinate is the one that the predictions are for, if they are all for one; else the one they start from.
std::vector<LabelArray> Description::times_of(const SampleLabels& samples) {
  std::optional<LabelArray> start = samples.times({0});
  if (!start) return {};
  sample_coordinates_.insert(start->name);
  std::vector<Steps> distinct;
  for (const Steps& each : steps_) {
    if (!each.steps.empty() && std::ranges::count(distinct, each) == 0) distinct.push_back(each);
  }
  if (distinct.size() == 1 && distinct[0] == Steps{{0}, ""}) distinct.clear();
  std::vector<LabelArray> valid;
  for (const auto& [steps, dimension] : distinct) {
    std::optional<LabelArray> times = samples.times(steps);
    if (!times) {
      notes_.push_back(fmt::format(
          "'{}' is too short to show its step, so it holds the times that the predictions start from", start->name));
      break;
    }
    if (!dimension.empty()) times->dimensions.push_back(dimension);
    if (!dimension.empty()) times->shape.push_back(std::ssize(steps));
    valid.push_back(std::move(*times));
  }
  if (distinct.empty()) return {*start};
  const bool is_for_one_time = valid.size() == 1 && distinct.size() == 1 && valid[0].shape.size() == 1;
  std::vector<LabelArray> all{is_for_one_time ? valid[0] : *start};
  // The input's may have either name itself, as ERA5's has.
  if (start->name == "init_time" || start->name == "valid_time") {
    all[0].name = is_for_one_time ? "valid_time" : "init_time";
  }
  const auto add_as = [&](LabelArray times, const std::string& name, const char* meaning) {
    times.name = name;
    std::erase_if(times.attributes, [](const auto& entry) { return entry.first != "units"; });
    times.attributes["long_name"] = meaning;
    if (times.name != all[0].name) all.push_back(std::move(times));
  };
  add_as(*start, "init_time", "time that the prediction starts from");
  for (std::size_t index = 0; index < valid.size(); ++index) {
    const std::string& output = outputs_[std::ranges::find(steps_, distinct[index]) - steps_.begin()].head.name;
    add_as(valid[index], distinct.size() > 1 ? output + "_valid_time" : "valid_time",
           "time that the prediction is for");
  }
  return all;
}

void Description::add_kept(const SampleLabels& samples, const std::string& name) {
  const io::FieldSpec wanted = field_or_dataset(model_.spec(), name, model_.inputs()[lead_].field.unit);
  const bool is_there = std::ranges::any_of(root_.labels, [&](const LabelArray& each) {
    return each.name == name && sample_coordinates_.contains(last_name(wanted.dataset));
  });
  if (is_there) return;
  const std::vector<std::string> own_files = data_.files_named_for(name);
  LabelArray array = samples.keep(wanted, own_files.empty() ? data_.entries()[lead_] : own_files, !own_files.empty());
  array.name = name;
  add_by_sample(std::move(array));
}

void Description::add_sample_labels(const std::vector<std::string>& kept) {
  const auto takes_steps = [](const io::FieldSpec& field) { return !field.steps.empty() || field.step_axis; };
  SampleLabels samples(*data_.sources()[lead_], model_.inputs()[lead_].field,
                       std::ranges::any_of(model_.spec().data.fields, takes_steps));
  unless_unreadable([&] { samples.find_coordinates(); });
  root_.has_dimensions |= samples.has_dates();
  std::vector<LabelArray> times = times_of(samples);
  const bool is_time = sample_coordinates_.contains(samples.dimension());
  root_.sample_dimension = root_.claim(is_time ? times.front().name : samples.dimension());
  for (LabelArray& array : times) add_by_sample(std::move(array));
  for (LabelArray& array : samples.coordinates()) {
    sample_coordinates_.insert(array.name);
    add_by_sample(std::move(array));
  }
  for (const std::string& name : kept) add_kept(samples, name);
}

}  // namespace tutti::predict
