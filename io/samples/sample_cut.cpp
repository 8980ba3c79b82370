#include "io/samples/sample_cut.h"

#include <set>

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

using Axis = Region::Axis;

std::int64_t made_up_length(const FieldSpec& spec) { return std::max<std::int64_t>(spec.pad_to, 1); }

// The same values, taken in ascending order.
Axis ascending(Axis axis, std::int64_t& place) {
  if (axis.step > 0) return axis;
  place += (axis.count - 1) * axis.stride;
  return {axis.first + (axis.count - 1) * axis.step, axis.count, -axis.step, -axis.stride};
}

// The values within a range, counted from its start. The count is below 1 if there is none.
Axis clipped(Axis axis, Range range, std::int64_t& place) {
  const auto before = [&](std::int64_t end) {
    return ceil_div(std::max<std::int64_t>(end - axis.first, 0), axis.step);
  };
  const std::int64_t skipped = before(range.begin);
  place += skipped * axis.stride;
  return {axis.first + skipped * axis.step - range.begin, std::min(before(range.end), axis.count) - skipped, axis.step,
          axis.stride};
}

// Equal lengths do not show that two variables lie on one grid, but the names of their axes do.
void check_same_dimensions(const Part& a, const Part& b, std::size_t shared_axes, const FieldSpec& spec) {
  const std::vector<std::string> first = a.sample_dimensions();
  const std::vector<std::string> second = b.sample_dimensions();
  if (std::min(first.size(), second.size()) < std::max<std::size_t>(shared_axes, 1)) return;
  if (std::equal(first.rbegin(), first.rbegin() + static_cast<std::ptrdiff_t>(shared_axes), second.rbegin())) return;
  reject(
      "{}.dataset joins variables whose grids differ: {} has the dimensions ({}), but {} has ({}). Make them separate "
      "fields, or if their values do belong together, give one a 'select' of \"...\"",
      spec.key, a.array.label(), join(first), b.array.label(), join(second));
}

}  // namespace

SampleCut::SampleCut(const Source& source, const FieldSpec& spec, const std::vector<Frame>& frames)
    : view_(source, spec, join_variables(spec, frames)) {}

Shape SampleCut::join_variables(const FieldSpec& spec, const std::vector<Frame>& frames) {
  const std::size_t members = std::max<std::size_t>(spec.members.size(), 1);
  std::vector<Shape> shapes;
  for (std::size_t index = 0; index < frames.size(); ++index) {
    Entry& entry = entries_.emplace_back();
    entry.stored = frames[index].part->sample_shape(frames[index].length);
    const bool is_empty = std::ranges::count(entry.stored, 0) > 0;
    if (index > 0 && is_empty != is_empty_) {
      reject("{} joins a sample of shape {} in {} with one of shape {} in {}. Their lengths must agree", spec.key,
             to_string(entries_[0].stored), frames[0].part->array.label(), to_string(entry.stored),
             frames[index].part->array.label());
    }
    is_empty_ = is_empty;
    Shape shape = entry.stored;
    std::ranges::replace(shape, 0, made_up_length(spec));
    try {
      entry.picks =
          apply_slices(spec.joined.empty() ? std::vector<Slice>{} : spec.joined[index / members].select, shape);
    } catch (const InputError& error) {
      reject("samples of {} have shape {}, and its 'select' in {}.dataset {}", frames[index].part->array.label(),
             to_string(shape), spec.key, error.what());
    }
    Shape& picked = shapes.emplace_back();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (entry.picks[axis].dropped) continue;
      entry.axes.push_back(axis);
      picked.push_back(entry.picks[axis].count);
    }
  }

  const std::size_t lead = std::ranges::min_element(shapes, {}, &Shape::size) - shapes.begin();
  const Shape& grid = shapes[lead];
  std::int64_t channels = 0;
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    const std::size_t extra = shapes[index].size() - grid.size();
    const std::size_t member = index % members;
    if (extra > (spec.joined.empty() ? 0U : 1U) || axes_from(shapes[index], extra) != grid ||
        shapes[index] != shapes[index - member]) {
      reject(
          "{} joins variables whose grids differ: samples of {} have shape {}, but those of {} have shape {}. Make "
          "them separate fields, or cut one with 'select'",
          spec.key, frames[lead].part->array.label(), to_string(grid), frames[index].part->array.label(),
          to_string(shapes[index]));
    }
    if (!spec.joined.empty() && spec.joined[index / members].select.empty() &&
        spec.joined[lead / members].select.empty()) {
      check_same_dimensions(*frames[lead].part, *frames[index].part, grid.size(), spec);
    }
    Entry& entry = entries_[index];
    if (!spec.joined.empty()) {
      if (extra == 0) entry.axes.insert(entry.axes.begin(), kNewAxis);
      entry.covered.push_back({channels, channels + (extra == 0 ? 1 : shapes[index][0])});
      if (member + 1 == members) channels = entry.covered[0].end;
    }
    for (const std::int64_t extent : grid) entry.covered.push_back({0, extent});
    if (spec.members.empty()) continue;
    entry.axes.push_back(kNewAxis);
    entry.covered.push_back({static_cast<std::int64_t>(member), static_cast<std::int64_t>(member) + 1});
  }

  Shape shape;
  if (spec.steps_add_axis) shape.push_back(std::ssize(spec.steps));
  for (const Range range : entries_.back().covered) shape.push_back(range.end);
  if (shape.size() > kMostAxes) reject("{} has over {} axes", spec.key, kMostAxes);
  return shape;
}

void SampleCut::list_regions(const Source& source, const FieldSpec& spec, std::int64_t frame, const Coordinates& corner,
                             const Coordinates& size, std::vector<Region>& regions) const {
  const std::vector<AxisPick>& picks = view_.picks();
  std::array<Axis, kMostAxes> wanted;
  for (std::size_t axis = 0; axis < picks.size(); ++axis) wanted[axis] = {picks[axis].first, 1, 1, 0};
  std::int64_t origin = 0;
  std::int64_t stride = 1;
  for (std::size_t axis = view_.order().size(); axis-- > 0; stride *= size[axis]) {
    const AxisPick& pick = picks[view_.order()[axis]];
    wanted[view_.order()[axis]] =
        ascending({pick.first + corner[axis] * pick.step, size[axis], pick.step, stride}, origin);
  }
  const Axis* joined = wanted.data() + (spec.steps_add_axis ? 1 : 0);

  regions.clear();
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    const Entry& entry = entries_[index];
    Region region;
    region.variable = index;
    region.place = origin;
    region.axes = entry.picks.size();
    for (std::size_t axis = 0; axis < region.axes; ++axis) region.along[axis] = {entry.picks[axis].first, 1, 1, 0};
    bool is_wanted = true;
    for (std::size_t axis = 0; axis < entry.axes.size(); ++axis) {
      const Axis own = clipped(joined[axis], entry.covered[axis], region.place);
      is_wanted = is_wanted && own.count > 0;
      if (entry.axes[axis] == kNewAxis) continue;
      const AxisPick& pick = entry.picks[entry.axes[axis]];
      region.along[entry.axes[axis]] =
          ascending({pick.first + own.first * pick.step, own.count, own.step * pick.step, own.stride}, region.place);
    }
    const Axis steps = spec.steps_add_axis ? wanted[0] : Axis{0, 1, 1, 0};
    if (is_wanted) add_steps(source.variables()[index], spec, frame, steps, region, regions);
  }
}

// Evenly spaced steps in one part make one region.
void SampleCut::add_steps(const Variable& variable, const FieldSpec& spec, std::int64_t frame, Axis steps,
                          const Region& in_frame, std::vector<Region>& regions) {
  const auto frame_at = [&](std::int64_t index) {
    return frame + (spec.steps.empty() ? 0 : spec.steps[steps.first + index * steps.step]);
  };
  const std::size_t own_part = variable.part_of(frame);
  for (std::int64_t index = 0, count = 0; index < steps.count; index += count) {
    const std::int64_t first = frame_at(index);
    const std::size_t number = variable.part_of(first);
    const Part& part = variable.parts()[number];
    if (variable.first_alike(number) != variable.first_alike(own_part)) {
      reject("a window of {} reaches from {} into {}, whose grids differ: they have the shapes {} and {}", spec.key,
             variable.parts()[own_part].array.label(), part.array.label(),
             to_string(variable.parts()[own_part].sample_shape()), to_string(part.sample_shape()));
    }
    const std::int64_t spacing = index + 1 < steps.count ? std::max<std::int64_t>(frame_at(index + 1) - first, 1) : 1;
    for (count = 1; index + count < steps.count && frame_at(index + count) == first + count * spacing &&
                    frame_at(index + count) < variable.frames_of(number).end;) {
      ++count;
    }

    const std::int64_t local = variable.in_part(number, first);
    Region& region = regions.emplace_back();
    region.variable = in_frame.variable;
    region.part = number;
    region.place = in_frame.place + index * steps.stride;
    const std::size_t stored_axes = part.array.shape.size();
    for (std::size_t taken = 0; taken < in_frame.axes || region.axes < stored_axes; ++region.axes) {
      Axis& axis = region.along[region.axes];
      if (region.axes == part.time_axis()) {
        axis = {part.step_axis ? local % part.steps() : local, count, spacing, steps.stride};
      } else if (region.axes == part.axis) {
        axis = {local / part.steps(), 1, 1, 0};
      } else {
        const bool spells = part.array.ends_in_letters && region.axes + 1 == stored_axes;
        axis = spells ? Axis{0, 1, 1, 0} : in_frame.along[taken++];
      }
    }
  }
}

std::vector<SampleCut::Frame> frames_at(const Source& source, const FieldSpec& spec, std::int64_t row) {
  std::vector<SampleCut::Frame> frames;
  for (const Variable& variable : source.variables()) {
    frames.push_back({&variable.parts()[variable.part_of(source.frame_of(row))], made_up_length(spec)});
  }
  return frames;
}

std::vector<std::int64_t> shape_changes(const Source& source) {
  std::set<std::int64_t> rows;
  for (const Variable& variable : source.variables()) {
    for (std::size_t part = 0; part < variable.parts().size(); ++part) {
      if (variable.first_alike(part) == part) rows.insert(source.rows_before(variable.frames_of(part).begin));
    }
  }
  rows.erase(source.rows());
  return {rows.begin(), rows.end()};
}

}  // namespace tutti::io
