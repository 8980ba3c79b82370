#include "io/samples/field.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "io/files/encoding.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

constexpr double kMissing = std::numeric_limits<double>::quiet_NaN();

std::size_t channel_axis_of(const FieldSpec& spec, const Shape& shape) {
  const auto is_long = [](std::int64_t extent) { return extent > 1; };
  if (spec.one_hot && std::ranges::count_if(shape, is_long) == 1) {
    return std::ranges::find_if(shape, is_long) - shape.begin();
  }
  const std::int64_t axes = std::ssize(shape);
  if (spec.channel_axis < -axes || spec.channel_axis >= axes) {
    reject("{}.channel_axis is {}, but its samples have shape {}", spec.key, spec.channel_axis, to_string(shape));
  }
  return (spec.channel_axis + axes) % axes;
}

// Of the first sample that is not empty.
SampleView view_of(const Source& source, const FieldSpec& spec) {
  if (!source.is_cut()) return {source, spec, source.sample_shape()};
  for (const std::int64_t row : shape_changes(source)) {
    if (const SampleCut cut(source, spec, frames_at(source, spec, row)); !cut.is_empty()) return cut.view();
  }
  reject("{} is empty: its samples have shape {}", source.label(), to_string(source.sample_shape()));
}

Shape without_last(Shape shape, std::size_t axes) {
  shape.resize(shape.size() - std::min(axes, shape.size()));
  return shape;
}

}  // namespace

Field::Field(std::shared_ptr<const Source> source, FieldSpec spec)
    : source_(std::move(source)), spec_(std::move(spec)), view_(view_of(*source_, spec_)), shape_(delivered_shape()) {
  if (source_->is_cut()) check_shapes_agree();
  const std::size_t axis = channel_axis_of(spec_, shape_);
  channels_ = shape_[axis];
  channel_length_ = element_count(axes_from(shape_, axis + 1));
  // A place in a patch, or in a sequence of any length, is no channel.
  const bool is_place = axis + source_->patch().size() >= shape_.size() || (axis == 0 && spec_.pad_to > 0);
  if (is_place && spec_.one_hot) {
    reject("{}.one_hot needs an axis of classes that is neither padded nor patched. Set its channel_axis", spec_.key);
  }
  if (is_place || spec_.has_one_channel) std::tie(channels_, channel_length_) = std::pair(1, element_count(shape_));

  const std::size_t entries = std::max({spec_.mean.size(), spec_.deviation.size(), spec_.fill.size()});
  for (const auto& [name, list] : {std::pair{"mean", &spec_.mean}, {"std", &spec_.deviation}}) {
    if (list->size() != 1 && std::ssize(*list) != channels_) {
      reject("{}.{} has {} values, but samples of shape {} have {} channels. Give one value, or one for each channel",
             spec_.key, name, list->size(), to_string(shape_), channels_);
    }
    list->resize(entries, double{list->front()});
  }
  if (spec_.fill.size() > 1 && std::ssize(spec_.fill) != channels_) {
    reject("{}.fill has {} values, but samples of shape {} have {} channels. Give one value, or one for each channel",
           spec_.key, spec_.fill.size(), to_string(shape_), channels_);
  }
  for (const double deviation : spec_.deviation) gain_.push_back(1 / deviation);

  if (spec_.one_hot) shape_.erase(shape_.begin() + static_cast<std::ptrdiff_t>(axis));
  if (shape_.empty()) shape_ = {1};
  length_ = element_count(shape_);

  check_parts();
  if (holds_names() && (spec_.one_hot || spec_.first_class != 0)) {
    reject("{} names its classes, so {} takes neither one_hot nor first_class", label(), spec_.key);
  }
  for (const std::string& name : spec_.class_names) class_of_name_.emplace(name, class_of_name_.size());
}

Field Field::as_target(DType dtype) const {
  Field copy = *this;
  copy.spec_.role = FieldRole::target;
  copy.spec_.is_scored = !spec_.is_mask();  // whose zeros are values
  copy.spec_.padding.reset();
  copy.use_ = {dtype, spec_.one_hot ? channels_ : 0};
  return copy;
}

Shape Field::delivered_shape() const {
  const Shape& patch = source_->patch();
  const Shape whole = is_scalar() ? Shape{1} : view_.shape();
  const Shape stored = concatenate(without_last(whole, patch.size()), patch);
  Shape shape = spec_.shape.empty() ? stored : spec_.shape;
  if (!patch.empty()) {
    const Shape last = axes_from(shape, without_last(shape, patch.size()).size());
    if (last != patch && last != axes_from(whole, whole.size() - patch.size())) {
      reject("{}.shape is {}, but patches are taken from the last {} axes of {}, so it must end with those", spec_.key,
             to_string(shape), patch.size(), to_string(whole));
    }
    shape = concatenate(without_last(shape, patch.size()), patch);
  }
  if (element_count(shape) != element_count(stored)) {
    reject("{}.shape is {}, or {} values, but a sample of {} has shape {}, or {} values. Give a shape of that size",
           spec_.key, to_string(shape), element_count(shape), label(), to_string(stored), element_count(stored));
  }
  if (spec_.pad_to > 0) {
    if (is_scalar()) reject("{} has one number for each sample, so there is no axis for {}.pad_to", label(), spec_.key);
    const bool is_ragged = !all_parts([](const StoredArray& array) { return !array.is_ragged(); });
    if (!spec_.shape.empty() && (shape[0] > spec_.pad_to || is_ragged || shape_changes(*source_).size() > 1)) {
      reject("{}.shape needs samples of one length, of at most pad_to. Remove it, and use 'transpose'", spec_.key);
    }
    shape[0] = spec_.pad_to;
  }
  if (source_->is_cut() && element_count(shape) > kLargestSampleBytes / 4) {
    reject("samples of {} have shape {}, but a sample may take at most {}. Set data.patches, or {}.select", label(),
           to_string(shape), format_bytes(kLargestSampleBytes), spec_.key);
  }
  return spec_.is_mask() ? Shape{spec_.pad_to} : shape;
}

void Field::check_shapes_agree() const {
  const std::size_t free_axes = source_->patch().size();
  for (const std::int64_t row : shape_changes(*source_)) {
    const std::vector<SampleCut::Frame> frames = frames_at(*source_, spec_, row);
    const SampleCut cut(*source_, spec_, frames);
    if (spec_.pad_to > 0) {
      std::ignore = cut.is_empty() ? 0 : kept_length(cut.shape(), row);
    } else if (cut.is_empty() || without_last(cut.shape(), free_axes) != without_last(view_.shape(), free_axes)) {
      reject(
          "samples of {} have shape {}, but those of {} have shape {}. All samples need one shape; pad them with "
          "{}.pad_to, or set data.patches",
          frames[0].part->array.label(), to_string(cut.is_empty() ? frames[0].part->sample_shape() : cut.shape()),
          label(), to_string(view_.shape()), spec_.key);
    }
  }
}

std::int64_t Field::kept_length(const Shape& sample, std::int64_t row) const {
  const auto place = [&] {
    const std::size_t part = source_->part_of(row);
    return source_->parts()[part].label(source_->variables().front().in_part(part, source_->frame_of(row)));
  };
  if (!std::equal(sample.begin() + 1, sample.end(), view_.shape().begin() + 1)) {
    reject(
        "{}: has shape {}, but {}.pad_to pads only the first axis. Put the one whose length varies first, with "
        "'transpose'",
        place(), to_string(sample), spec_.key);
  }
  if (!spec_.shape.empty()) return sample[0];
  if (sample[0] > spec_.pad_to && !spec_.truncates) {
    reject("{}: has the length {}, but {}.pad_to is {}. Raise that, or set 'truncate: true'", place(), sample[0],
           spec_.key, spec_.pad_to);
  }
  return std::min(sample[0], spec_.pad_to);
}

void Field::check_parts() const {
  std::ignore = all_parts([&](const StoredArray& array) {
    if (are_reordered(array.dimensions, spec_.dimensions)) {
      reject(
          "{} has the dimensions ({}), but the model is trained on ({}), as {}.dimensions says. Store it in that "
          "order, as with ncpdq -a {}",
          array.label(), join(array.dimensions), join(spec_.dimensions), spec_.key, join(spec_.dimensions, ","));
    }
    if (array.record.scalar.is_text() && !spec_.holds_classes && !spec_.is_mask()) {
      reject("{} holds text, which only class labels may be. Store {} as numbers", array.label(), spec_.key);
    }
    return true;
  });
}

bool Field::all_parts(const std::function<bool(const StoredArray&)>& holds) const {
  return std::ranges::all_of(source_->variables(), [&](const Variable& variable) {
    return std::ranges::all_of(variable.parts(), holds, &Part::array);
  });
}

bool Field::holds_plain_bytes() const {
  const auto is_byte = [](double value) { return value >= 0 && value <= 255 && value == std::floor(value); };
  const bool fills_with_byte = spec_.fill.empty() || (spec_.fill.size() == 1 && is_byte(spec_.fill[0]));
  return (gain_.size() == 1 || channels_ * channel_length_ == length_) && spec_.pad_to == 0 &&
         all_parts([&](const StoredArray& array) {
           return array.record.scalar.is_byte() && array.packing.is_plain() &&
                  (fills_with_byte || !array.may_have_holes);
         });
}

Field::Numbers Field::numbers() const {
  Numbers widest = Numbers::boolean;
  const bool is_whole =
      spec_.is_mask() || all_parts([&](const StoredArray& array) {
        const Scalar& scalar = array.record.scalar;
        using enum Scalar::Kind;
        const bool is_narrow =
            scalar.is_text() || scalar.bytes < 4 || (scalar.bytes == 4 && scalar.kind == signed_integer);
        if (!scalar.is_boolean) {
          widest = std::max(widest, scalar.is_byte() ? Numbers::byte : (is_narrow ? Numbers::int32 : Numbers::int64));
        }
        return scalar.kind != floating && !array.packing.is_scaled();
      });
  return is_whole ? widest : Numbers::real;
}

bool Field::holds_names() const {
  return spec_.holds_classes && !spec_.is_mask() && !all_parts([](const StoredArray& array) {
           return !array.record.scalar.is_text() && array.enum_names.empty();
         });
}

void Field::read_values(const StoredSample& sample, const std::byte* first, std::int64_t stride, std::int64_t count,
                        double* values) const {
  const StoredArray& array = sample.part->array;
  if (array.record.scalar.is_text()) {
    for (std::int64_t i = 0; i < count; ++i) values[i] = class_named(sample, array.text(first + i * stride));
  } else {
    widen(array.record.scalar, first, stride, count, values);
  }
  for (std::int64_t i = 0; sample.holes != nullptr && i < count; ++i) {
    if (sample.holes->has(first + i * stride)) values[i] = kMissing;
  }
}

void Field::unpack(const StoredSample& sample, std::span<double> values) const {
  const StoredArray& array = sample.part->array;
  array.packing.mask(values);
  if (const double scale = array.packing.scale, offset = array.packing.offset; scale != 1 || offset != 0) {
    for (double& value : values) value = value * scale + offset;
  }
  if (!spec_.holds_classes || array.enum_names.empty()) return;
  double last_value = kMissing;
  double last_class = kMissing;
  for (double& value : values) {
    if (std::isnan(value)) continue;
    if (value != last_value) {
      const auto member = std::ranges::lower_bound(array.enum_values, value);
      if (member == array.enum_values.end() || *member != value) {
        reject("{}: holds {}, which is no member of its enum. Correct the label", sample.part->label(sample.row),
               value);
      }
      last_value = value;
      last_class = class_named(sample, array.enum_names[member - array.enum_values.begin()]);
    }
    value = last_class;
  }
}

double Field::class_named(const StoredSample& sample, std::string_view name) const {
  if (name.empty()) return kMissing;
  auto entry = class_of_name_.find(name);
  if (entry == class_of_name_.end()) entry = class_of_name_.find(as_utf8(name));
  if (entry == class_of_name_.end()) {
    reject("{}: the label '{}' is not one of the run's {} classes. Correct it, or list all classes in {}.classes",
           sample.part->label(sample.row), name.substr(0, 80), class_of_name_.size(), spec_.key);
  }
  return static_cast<double>(entry->second);
}

}  // namespace tutti::io
