#include "trainer/infer/predict/field_axes.h"

#include <algorithm>

#include "io/formats/reader/open.h"
#include "runtime/base/error.h"

namespace tutti::predict {
namespace {

using Kind = FieldAxis::Kind;

// A variable's frame under its own `select`.
struct PickedFrame {
  const io::Part* part;
  Shape stored;
  std::vector<Shape> picks;     // for each stored axis
  std::vector<FieldAxis> axes;  // those that are left
};

std::vector<PickedFrame> frames_of(const io::Source& source, const io::FieldSpec& spec, std::int64_t row) {
  std::vector<PickedFrame> frames;
  OpenFile open;
  for (const io::VariableSpec& wanted : spec.variables()) {
    const io::Variable& variable = source.variables()[frames.size()];
    PickedFrame& frame = frames.emplace_back();
    frame.part = &variable.parts()[variable.part_of(source.frame_of(row))];
    frame.stored = frame.part->sample_shape(std::max<std::int64_t>(spec.pad_to, 1));
    io::Part named = *frame.part;
    named.array.dimensions = dimensions_of(open(named.array.file), named.array);
    std::vector<std::string> names = named.sample_dimensions();
    names.resize(frame.stored.size());
    for (const io::AxisPick& pick : io::apply_slices(wanted.select, frame.stored)) {
      if (!pick.dropped) frame.axes.push_back({Kind::stored, last_name(names[frame.picks.size()]), picks_of(pick), {}});
      frame.picks.push_back(picks_of(pick));
    }
  }
  return frames;
}

const PickedFrame& grid_of(const std::vector<PickedFrame>& frames) {
  return *std::ranges::min_element(frames, {}, [](const PickedFrame& frame) { return frame.axes.size(); });
}

std::size_t member_count(const io::FieldSpec& spec) { return std::max<std::size_t>(spec.members.size(), 1); }

// "t2m", or for each level "z_850".
void add_channel_labels(const PickedFrame& frame, const PickedFrame& grid, std::vector<std::string>& labels) {
  const io::StoredArray& array = frame.part->array;
  if (frame.axes.size() == grid.axes.size()) return labels.push_back(last_name(array.name));
  const FieldAxis& levels = frame.axes.front();
  const std::unique_ptr<io::ArrayFile> file = io::open_array_file(array.file);
  const std::vector<std::string> names = dimensions_of(*file, array);
  const auto axis = std::ranges::find(names, levels.name, last_name) - names.begin();
  const auto scale = axis < std::ssize(names) ? file->scale_of(array, axis) : std::nullopt;
  const Labels values = scale ? Labels::read(*file, file->describe(*scale)) : Labels{};
  for (const std::int64_t level : levels.picks) {
    labels.push_back(last_name(array.name) + "_" +
                     (level < values.size() ? values.text(level) : std::to_string(level)));
  }
}

// Before the field's own `select`.
std::vector<FieldAxis> joined_axes(const std::vector<PickedFrame>& frames, const io::FieldSpec& spec) {
  std::vector<FieldAxis> axes;
  if (spec.steps_add_axis) axes.push_back({Kind::steps, "step", spec.steps, {}});
  const PickedFrame& grid = grid_of(frames);
  if (!spec.joined.empty()) {
    std::vector<std::string> labels;
    for (std::size_t index = 0; index < frames.size(); index += member_count(spec)) {
      add_channel_labels(frames[index], grid, labels);
    }
    axes.push_back({Kind::channels, "channel", first_numbers(std::ssize(labels)), labels});
  }
  axes.insert(axes.end(), grid.axes.begin(), grid.axes.end());
  if (!spec.members.empty()) {
    axes.push_back({Kind::channels, "member", first_numbers(std::ssize(spec.members)), spec.members});
  }
  return axes;
}

template <class T>
std::vector<T> picked(const std::vector<T>& values, const Shape& indices) {
  std::vector<T> result;
  result.reserve(indices.size());
  for (const std::int64_t index : indices) result.push_back(values.at(index));
  return result;
}

// The axes that `select` leaves, in the order of `transpose`.
Shape kept_axes(const std::vector<io::AxisPick>& picks, const io::FieldSpec& spec) {
  Shape kept;
  for (std::int64_t axis = 0; axis < std::ssize(picks); ++axis) {
    if (!picks[axis].dropped) kept.push_back(axis);
  }
  Shape order = spec.transpose;
  for (std::int64_t& axis : order) axis += axis < 0 ? std::ssize(kept) : 0;
  return order.empty() ? kept : picked(kept, order);
}

// An axis survives if as many values lie behind it as before.
std::vector<FieldAxis> reshaped(const std::vector<FieldAxis>& axes, const Shape& shape) {
  const Shape before = lengths_of(axes);
  std::vector<FieldAxis> after;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    after.push_back({Kind::other, "", first_numbers(shape[axis]), {}});
    for (std::size_t old = 0; old < axes.size() && shape[axis] > 1; ++old) {
      if (before[old] == shape[axis] &&
          element_count(axes_from(before, old)) == element_count(axes_from(shape, axis))) {
        after.back() = axes[old];
      }
    }
  }
  return after;
}

}  // namespace

Shape lengths_of(const std::vector<FieldAxis>& axes) {
  Shape shape(axes.size());
  std::ranges::transform(axes, shape.begin(), &FieldAxis::length);
  return shape;
}

Shape picks_of(const io::AxisPick& pick) {
  Shape picks = first_numbers(pick.count);
  for (std::int64_t& index : picks) index = pick.first + index * pick.step;
  return picks;
}

Shape steps_taken(const io::FieldSpec& spec) { return spec.steps.empty() ? Shape{0} : spec.steps; }

FieldAxes axes_of(const io::Source& source, const io::FieldSpec& spec, std::int64_t row) {
  const std::vector<PickedFrame> frames = frames_of(source, spec, row);
  const std::vector<FieldAxis> joined = joined_axes(frames, spec);
  const std::vector<io::AxisPick> picks = io::apply_slices(spec.select, lengths_of(joined));
  std::vector<FieldAxis> axes;
  for (const std::int64_t kept : kept_axes(picks, spec)) {
    FieldAxis& axis = axes.emplace_back(joined[kept]);
    axis.picks = picked(axis.picks, picks_of(picks[kept]));
    if (!axis.labels.empty()) axis.labels = picked(axis.labels, picks_of(picks[kept]));
  }
  if (!spec.shape.empty()) axes = reshaped(axes, spec.shape);
  if (spec.pad_to > 0 && !axes.empty()) axes.front() = {Kind::other, "", first_numbers(spec.pad_to), {}};
  if (spec.one_hot && axes.size() > 1) {
    axes.erase(axes.begin() + (spec.channel_axis + std::ssize(axes)) % std::ssize(axes));
  }
  return {axes, grid_of(frames).part};
}

std::string variable_name(const io::VariableSpec& variable) {
  const std::string path = variable.dataset.substr(variable.dataset.starts_with('/') ? 1 : 0);
  return variable.member.empty() ? path : path + "." + variable.member;
}

std::vector<ValueOrigin> origins_of(const io::Source& source, const io::FieldSpec& spec) {
  const std::vector<PickedFrame> frames = frames_of(source, spec, 0);
  const std::size_t steps = steps_taken(spec).size();
  if (std::max(frames.size(), steps) > UINT16_MAX) reject("{} has too many variables or steps to feed back", spec.key);
  std::vector<ValueOrigin> joined;
  for (std::size_t step = 0; step < steps; ++step) {
    for (std::size_t first = 0; first < frames.size(); first += member_count(spec)) {
      for (const std::int64_t offset : flat_indices(frames[first].stored, frames[first].picks)) {
        for (std::size_t variable = first; variable < first + member_count(spec); ++variable) {
          joined.push_back({static_cast<std::uint32_t>(offset), static_cast<std::uint16_t>(variable),
                            static_cast<std::uint16_t>(step)});
        }
      }
    }
  }
  if (spec.select.empty() && spec.transpose.empty()) return joined;
  const Shape shape = lengths_of(joined_axes(frames, spec));
  const std::vector<io::AxisPick> picks = io::apply_slices(spec.select, shape);
  Shape places{0};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (picks[axis].dropped) places[0] += picks[axis].first * element_count(axes_from(shape, axis + 1));
  }
  for (const std::int64_t axis : kept_axes(picks, spec)) {
    const std::int64_t stride = element_count(axes_from(shape, axis + 1));
    const Shape along = picks_of(picks[axis]);
    for (const std::int64_t place : std::exchange(places, {})) {
      for (const std::int64_t index : along) places.push_back(place + index * stride);
    }
  }
  return picked(joined, places);
}

}  // namespace tutti::predict
