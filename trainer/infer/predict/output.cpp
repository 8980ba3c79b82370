#include "trainer/infer/predict/output.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "trainer/infer/predict/field_axes.h"

namespace tutti::predict {
namespace {

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

std::optional<std::size_t> find_patch_axis(const Output& output, const io::Source& source) {
  const std::optional<io::PatchSpec>& patches = source.samples().rules.patches;
  if (!patches) return std::nullopt;
  const Shape& shape = output.layout.shape();
  const auto found = std::ranges::find_end(shape, patches->size);
  if (!found.empty()) return found.begin() - shape.begin();
  const auto is_one_tile = [&](const auto& entry) {
    return entry.second == io::last_extents(patches->size, patches->size.size());
  };
  if (without_ones(shape).size() > 1 && !std::ranges::all_of(source.samples().extents, is_one_tile)) {
    reject(
        "'{}' has shape {} for a patch of {}, so its tiles can be neither put together nor averaged. Choose an output "
        "or a layer with the patch's size, or a flat one",
        output.head.name, to_string(shape), to_string(patches->size));
  }
  return std::nullopt;
}

}  // namespace

std::optional<io::FieldSpec> likely_target(const RunSpec& spec, const Head& head) {
  std::vector<io::FieldSpec> candidates;
  for (io::FieldSpec field : spec.data.fields) {
    const auto shape = spec.data.earlier.sample_shapes.find(field.name);
    if (field.role != io::FieldRole::operand || field.holds_classes || field.is_constant ||
        shape == spec.data.earlier.sample_shapes.end()) {
      continue;
    }
    const bool has_steps_first =
        field.steps_add_axis && field.select.empty() && field.transpose.empty() && field.shape.empty();
    if (without_ones(shape->second) != without_ones(head.shape)) {
      if (!has_steps_first || without_ones(axes_from(shape->second, 1)) != without_ones(head.shape)) continue;
      field.steps = {std::ranges::min(field.steps)};
      field.steps_add_axis = false;
      if (field.channel_axis == 0 && std::max(field.mean.size(), field.deviation.size()) > 1) continue;
      field.channel_axis -= field.channel_axis > 0 ? 1 : 0;
    }
    if (field.name == head.name) return field;
    candidates.push_back(std::move(field));
  }
  const auto has_no_steps = [](const io::FieldSpec& field) { return field.steps.empty(); };
  if (!std::ranges::all_of(candidates, has_no_steps)) std::erase_if(candidates, has_no_steps);
  std::ranges::sort(candidates, {}, &io::FieldSpec::steps);
  const auto follows_first = [&](const io::FieldSpec& field) {
    return field.dataset == candidates[0].dataset && field.steps != candidates[0].steps;
  };
  if (candidates.empty() || !std::all_of(candidates.begin() + 1, candidates.end(), follows_first)) return std::nullopt;
  return candidates[0];
}

Shape Output::whole_shape(const io::Source& source, std::int64_t sample) const {
  Shape shape = layout.shape();
  const std::optional<io::PatchSpec>& patches = source.samples().rules.patches;
  if (!patch_axis || !patches) return shape;
  const io::PatchPoint extent = source.samples().extent_of(sample);
  std::copy(extent.end() - patches->size.size(), extent.end(),
            shape.begin() + static_cast<std::ptrdiff_t>(*patch_axis));
  return shape;
}

std::vector<Output> outputs_to_write(const InferenceModel& model, const InferenceData& data, std::size_t layers) {
  std::vector<Output> outputs;
  const std::vector<Head>& heads = model.outputs();
  for (std::size_t index = layers > 0 ? heads.size() - layers : 0; index < heads.size(); ++index) {
    Output output{heads[index], index, {heads[index], data}, std::nullopt, heads[index].loss.has_target(),
                  std::nullopt};
    if (layers > 0) output.head.name = model.model().outputs()[index].name;
    if (output.has_target_units) output.target = output.head.target;
    if (layers == 0 && !output.target) output.target = likely_target(model.spec(), output.head);
    output.patch_axis = find_patch_axis(output, *data.sources().front());
    outputs.push_back(std::move(output));
  }
  return outputs;
}

}  // namespace tutti::predict
