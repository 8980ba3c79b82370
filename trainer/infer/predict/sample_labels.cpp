#include "trainer/infer/predict/sample_labels.h"

#include <algorithm>

#include "io/files/file_list.h"
#include "io/formats/reader/open.h"
#include "io/samples/column_reader.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "trainer/infer/predict/clock.h"
#include "trainer/infer/predict/field_axes.h"

namespace tutti::predict {
namespace {

constexpr std::int64_t kMostKeptValues = std::int64_t{1} << 28;

// The axes of an array that go along a part's rows and steps.
struct Alignment {
  std::optional<std::size_t> rows, steps;
};

Shape shape_of_values(const io::StoredArray& array) {
  return concatenate({array.shape.begin(), array.shape.end() - (array.ends_in_letters ? 1 : 0)}, array.inner_shape);
}

// By the names of the dimensions; else by their lengths, from the axis `first` on.
Alignment align(const io::StoredArray& array, const io::Part& part, std::int64_t first) {
  const Shape shape = shape_of_values(array);
  auto next = static_cast<std::size_t>(first + (first < 0 ? std::ssize(array.shape) : 0));
  const auto find = [&](std::optional<std::size_t> axis) -> std::optional<std::size_t> {
    if (!axis) return std::nullopt;
    if (!array.dimensions.empty() && *axis < part.array.dimensions.size()) {
      next = std::ranges::find(array.dimensions, part.array.dimensions[*axis]) - array.dimensions.begin();
    }
    return next < shape.size() && shape[next] == part.array.shape[*axis] ? std::optional(next++) : std::nullopt;
  };
  const std::optional<std::size_t> rows = find(part.axis);
  return {rows, find(part.step_axis)};
}

// Nothing if the coordinate has any other axis.
std::optional<Alignment> along_frames(io::ArrayFile& file, const io::StoredArray& coordinate, const io::Part& part) {
  Alignment alignment = part.array.dimensions.empty() ? Alignment{} : align(coordinate, part, 0);
  if (part.axis && coordinate.name == file.scale_of(part.array, *part.axis)) alignment = {0, std::nullopt};
  const std::size_t along = (alignment.rows ? 1 : 0) + (alignment.steps ? 1 : 0);
  return shape_of_values(coordinate).size() == along && !coordinate.is_ragged() ? std::optional(alignment)
                                                                                : std::nullopt;
}

// Nothing unless the array has a time for each step: its own, or one that all trajectories share.
std::optional<Alignment> along_time(const io::StoredArray& times, const io::Part& part) {
  const Shape shape = shape_of_values(times);
  const std::int64_t rows = part.axis ? part.array.shape[*part.axis] : 1;
  if (times.is_ragged()) return std::nullopt;
  if (part.step_axis && shape == Shape{rows, part.steps()}) return Alignment{0, 1};
  const std::int64_t length = part.step_axis ? part.steps() : rows;
  if (element_count(shape) != length) return std::nullopt;
  if (!part.time_axis()) return Alignment{};
  if (shape.empty() || shape[0] != length) return std::nullopt;
  return part.step_axis ? Alignment{std::nullopt, 0} : Alignment{0, std::nullopt};
}

// The array of times that windows go by. Without windows, only an axis's own coordinate counts.
std::optional<std::string> find_clock(io::ArrayFile& file, const io::Part& part, const io::FieldSpec& spec,
                                      bool has_windows) {
  const std::optional<std::size_t> axis = part.time_axis();
  if (!has_windows) return axis ? io::find_time_coordinate(file, part.array, *axis) : std::nullopt;
  const std::string group = spec.unit == io::SampleUnit::group ? io::group_of(part, spec) + "/" : "";
  for (const std::string& name : io::clock_names(file, {.group = group, .lead = &part})) {
    if (file.kind_of(name) != io::ArrayFile::Kind::array) continue;
    const io::StoredArray times = file.describe(name, {}, !axis);
    if (along_time(times, part) && (!times.record.scalar.is_text() || io::read_times(file, times))) return name;
  }
  return std::nullopt;
}

// With a row for each of the part's frames.
LabelArray spread(io::ArrayFile& file, const io::StoredArray& array, const io::Part& part, Alignment alignment,
                  const std::vector<io::Slice>& select) {
  const Shape shape = shape_of_values(array);
  std::vector<std::size_t> own_axes;
  Shape own_shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis == alignment.rows || axis == alignment.steps) continue;
    own_axes.push_back(axis);
    own_shape.push_back(shape[axis]);
  }
  LabelArray result{last_name(array.name), {""}, {part.frames().size()}, {}, attributes_to_copy(file, array.name)};
  std::vector<Shape> picks(shape.size(), Shape{0});
  for (auto axis = own_axes.begin(); const io::AxisPick& pick : io::apply_slices(select, own_shape)) {
    picks[*axis++] = picks_of(pick);
    if (pick.dropped || element_count(own_shape) == 1) continue;
    result.dimensions.emplace_back();
    result.shape.push_back(pick.count);
  }
  if (std::max(element_count(shape), element_count(result.shape)) > kMostKeptValues) {
    reject("{} has more than the {} values that can be copied along", array.label(), format_count(kMostKeptValues));
  }
  const auto stride = [&](std::optional<std::size_t> axis) {
    return axis ? element_count(axes_from(shape, *axis + 1)) : 0;
  };
  const std::int64_t row_stride = stride(alignment.rows);
  const std::int64_t step_stride = stride(alignment.steps);
  const Shape within = flat_indices(shape, picks);
  Shape indices;
  for (std::int64_t frame = part.frames().begin; frame < part.frames().end; ++frame) {
    const std::int64_t first = frame / part.steps() * row_stride + frame % part.steps() * step_stride;
    for (const std::int64_t index : within) indices.push_back(first + index);
  }
  result.values = Labels::read(file, array).take(indices);
  return result;
}

// False if they do not go together.
bool extend(LabelArray& all, LabelArray more) {
  if (all.shape.empty()) {
    all = std::move(more);
    return true;
  }
  all.shape[0] += more.shape[0];
  return axes_from(all.shape, 1) == axes_from(more.shape, 1) && all.values.append(std::move(more.values));
}

void extend_kept(LabelArray& all, LabelArray more, const io::StoredArray& array) {
  if (!extend(all, std::move(more))) reject("--keep: {} differs in type or shape from those before", array.label());
  if (all.values.size() > kMostKeptValues) {
    reject("--keep: '{}' has more than the {} values that can be copied along", all.name,
           format_count(kMostKeptValues));
  }
}

LabelArray with_rows(LabelArray array, const Shape& rows) {
  const std::int64_t width = element_count(axes_from(array.shape, 1));
  array.values = array.values.take(flat_indices({array.shape[0], width}, {rows, first_numbers(width)}));
  array.shape[0] = std::ssize(rows);
  return array;
}

io::StoredArray describe_kept(io::ArrayFile& file, const std::string& name, const io::FieldSpec& wanted,
                              bool holds_one_sample) {
  io::StoredArray array = file.describe(name, wanted.member, holds_one_sample);
  if (array.is_ragged()) reject("--keep: {} is ragged, and cannot be copied along", array.label());
  return array;
}

}  // namespace

SampleLabels::SampleLabels(const io::Source& source, io::FieldSpec spec, bool has_windows)
    : source_(source), variable_(source.variables().front()), spec_(std::move(spec)), has_windows_(has_windows) {}

Shape SampleLabels::frames() const {
  Shape frames = first_numbers(source_.rows());
  for (std::int64_t& frame : frames) frame = source_.frame_of(frame);
  return frames;
}

void SampleLabels::find_coordinates() {
  OpenFile open;
  std::vector<LabelArray> arrays;
  std::string clock_name;
  for (const io::Part& part : variable_.parts()) {
    io::ArrayFile& file = open(part.array.file);
    std::vector<std::string> names = io::find_coordinates(file, part.array);
    const std::optional<std::string> clock = find_clock(file, part, spec_, has_windows_);
    if (clock) {
      std::erase_if(names, [&](const std::string& name) { return last_name(name) == last_name(*clock); });
      names.push_back(*clock);
    }
    const bool is_first = &part == &variable_.parts().front();
    if (is_first && clock) clock_name = last_name(*clock);
    std::vector<LabelArray> found;
    for (const std::string& name : names) {
      const io::StoredArray array = file.describe(name, {}, !part.time_axis());
      const auto alignment = name == clock ? along_time(array, part) : along_frames(file, array, part);
      const auto known = std::ranges::find(arrays, last_name(name), &LabelArray::name);
      if (!alignment || (!is_first && known == arrays.end())) continue;
      LabelArray all = is_first ? LabelArray{} : std::move(*known);
      if (extend(all, spread(file, array, part, *alignment, {}))) found.push_back(std::move(all));
    }
    arrays = std::move(found);
    if (arrays.empty()) return;
  }
  const auto clock = std::ranges::find(arrays, clock_name, &LabelArray::name);
  if (clock != arrays.end()) {
    clock_ = std::move(*clock);
    arrays.erase(clock);
  }
  by_frame_ = std::move(arrays);
}

std::string SampleLabels::dimension() const {
  const io::Part& part = variable_.parts().front();
  const bool is_one_series = series().size() == 1 && !part.step_axis;
  if (!is_one_series) return "sample";
  if (part.axis && *part.axis < part.array.dimensions.size()) return last_name(part.array.dimensions[*part.axis]);
  return clock_ ? clock_->name : "sample";
}

std::vector<Range> SampleLabels::series() const {
  if (!spec_.step_axis) return {{0, variable_.frames()}};
  std::vector<Range> stretches;
  for (std::size_t index = 0; index < variable_.parts().size(); ++index) {
    const io::Part& part = variable_.parts()[index];
    for_each_piece(variable_.frames_of(index), part.step_axis ? part.steps() : part.rows.size(),
                   [&](Range frames) { stretches.push_back(frames); });
  }
  return stretches;
}

std::vector<LabelArray> SampleLabels::coordinates() const {
  std::vector<LabelArray> arrays;
  arrays.reserve(by_frame_.size());
  for (const LabelArray& array : by_frame_) arrays.push_back(with_rows(array, frames()));
  const bool has_rows = spec_.unit == io::SampleUnit::row;
  if (has_rows && !spec_.step_axis && (source_.samples().span().size() == 1 || clock_)) return arrays;
  std::vector<std::string> files;
  std::vector<std::string> groups;
  Shape rows;
  Shape steps;
  for (const std::int64_t frame : frames()) {
    const io::Part& part = variable_.parts()[variable_.part_of(frame)];
    const std::int64_t local = variable_.in_part(variable_.part_of(frame), frame);
    files.push_back(part.array.file);
    groups.push_back(io::group_of(part, spec_));
    rows.push_back(local / part.steps());
    steps.push_back(part.step_axis ? local % part.steps() : local);
  }
  const auto add = [&](bool is_telling, const char* name, auto values) {
    if (is_telling) arrays.push_back({name, {""}, {source_.rows()}, Labels::of(std::move(values)), {}});
  };
  add(spec_.unit == io::SampleUnit::file || files.front() != files.back(), "file", files);
  add(spec_.unit == io::SampleUnit::group, "group", groups);
  add(has_rows, "row", rows);
  add(spec_.step_axis && !clock_, "init_step", steps);
  return arrays;
}

std::optional<LabelArray> SampleLabels::times(const Shape& steps) const {
  std::optional<Labels> values = clock_ ? later_times(clock_->values, series(), frames(), steps) : std::nullopt;
  if (!values || !clock_) return std::nullopt;
  return LabelArray{clock_->name, {""}, {source_.rows()}, std::move(*values), clock_->attributes};
}

std::optional<LabelArray> SampleLabels::keep_beside_input(const io::FieldSpec& wanted) const {
  OpenFile open;
  LabelArray all;
  for (const io::Part& part : variable_.parts()) {
    io::ArrayFile& file = open(part.array.file);
    const bool lies_at_root =
        spec_.unit != io::SampleUnit::group && file.kind_of(wanted.dataset) == io::ArrayFile::Kind::array;
    const auto name = lies_at_root ? wanted.dataset : file.find_near(part.array.name, wanted.dataset);
    // One dataset at the root has a row for each group.
    if (!name || (spec_.unit == io::SampleUnit::group && name->find('/', 1) == std::string::npos)) return std::nullopt;
    const io::StoredArray array = describe_kept(file, *name, wanted, !part.axis);
    const Alignment alignment = align(array, part, wanted.sample_axis);
    if (spec_.unit == io::SampleUnit::row && !alignment.rows && !alignment.steps &&
        element_count(shape_of_values(array)) != 1) {
      if (!part.axis) return std::nullopt;  // the source of a virtual dataset
      reject("--keep: {} has shape {}, but {} has {} rows", array.label(), to_string(array.shape), part.array.label(),
             part.array.shape[*part.axis]);
    }
    extend_kept(all, spread(file, array, part, alignment, wanted.select), array);
  }
  return all;
}

LabelArray SampleLabels::keep(const io::FieldSpec& wanted, const std::vector<std::string>& files,
                              bool lies_apart) const {
  if (wanted.variables().size() > 1 || steps_taken(wanted) != Shape{0} || !wanted.transpose.empty()) {
    reject("--keep copies one dataset as it is stored, but {} joins, shifts or turns its values. Name a dataset",
           wanted.key);
  }
  const std::vector<std::string> paths = io::expand_files(files);
  // The parts of a virtual dataset lie in its sources, where a dataset of the same name may hold something else.
  if (const auto first = io::open_array_file(paths.front());
      first->kind_of(spec_.dataset) == io::ArrayFile::Kind::array &&
      first->kind_of(wanted.dataset) == io::ArrayFile::Kind::array) {
    lies_apart |= variable_.parts().front().array.file != first->path();
  }
  if (auto beside = lies_apart ? std::nullopt : keep_beside_input(wanted))
    return with_rows(std::move(*beside), frames());
  LabelArray all;
  for (const std::string& path : paths) {
    const std::unique_ptr<io::ArrayFile> file = io::open_array_file(path);
    const bool is_one_sample = wanted.unit == io::SampleUnit::file;
    io::Part whole{describe_kept(*file, wanted.dataset, wanted, is_one_sample), std::nullopt};
    if (const std::int64_t axes = std::ssize(whole.array.shape); !is_one_sample && axes > 0) {
      const auto axis = static_cast<std::size_t>((wanted.sample_axis % axes + axes) % axes);
      whole.axis = axis;
      whole.rows.end = whole.array.shape[axis];
    }
    extend_kept(all, spread(*file, whole.array, whole, {whole.axis, std::nullopt}, wanted.select), whole.array);
  }
  const std::vector<Range> trajectories = series();
  if (all.shape[0] == variable_.frames()) return with_rows(std::move(all), frames());
  if (!spec_.step_axis || all.shape[0] != std::ssize(trajectories)) {
    reject("--keep: '{}' has {} rows in {}, but {} has {}", wanted.dataset, all.shape[0], join(files),
           variable_.label(), spec_.step_axis ? std::ssize(trajectories) : variable_.frames());
  }
  Shape owners = frames();
  for (std::int64_t& owner : owners)
    owner = std::ranges::upper_bound(trajectories, owner, {}, &Range::end) - trajectories.begin();
  return with_rows(std::move(all), owners);
}

}  // namespace tutti::predict
