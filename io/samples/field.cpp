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

}  // namespace

Field::Field(std::shared_ptr<const Source> source, FieldSpec spec)
    : source_(std::move(source)), spec_(std::move(spec)), view_(*source_, spec_) {
  const Shape stored = is_scalar() ? Shape{1} : view_.shape();
  shape_ = spec_.shape.empty() ? stored : spec_.shape;
  if (element_count(shape_) != element_count(stored)) {
    reject("{}.shape is {}, or {} values, but a sample of {} has shape {}, or {} values. Give a shape of that size",
           spec_.key, to_string(shape_), element_count(shape_), label(), to_string(stored), element_count(stored));
  }
  const std::size_t axis = channel_axis_of(spec_, shape_);
  channels_ = shape_[axis];
  channel_length_ = element_count(axes_from(shape_, axis + 1));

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

  for (const Part& part : source_->parts()) {
    if (are_reordered(part.array.dimensions, spec_.dimensions)) {
      reject(
          "{} has the dimensions ({}), but the model is trained on ({}), as {}.dimensions says. Store it in that "
          "order, as with ncpdq -a {}",
          part.array.label(), join(part.array.dimensions), join(spec_.dimensions), spec_.key,
          join(spec_.dimensions, ","));
    }
    if (part.array.record.scalar.is_text() && !spec_.holds_classes) {
      reject("{} holds text, which only class labels may be. Store {} as numbers", part.array.label(), spec_.key);
    }
  }
  if (holds_names() && (spec_.one_hot || spec_.first_class != 0)) {
    reject("{} names its classes, so {} takes neither one_hot nor first_class", label(), spec_.key);
  }
  for (const std::string& name : spec_.class_names) class_of_name_.emplace(name, class_of_name_.size());
}

bool Field::holds_plain_bytes() const {
  const auto is_byte = [](double value) { return value >= 0 && value <= 255 && value == std::floor(value); };
  const bool fills_with_byte = spec_.fill.empty() || (spec_.fill.size() == 1 && is_byte(spec_.fill[0]));
  return (gain_.size() == 1 || channels_ * channel_length_ == length_) &&
         std::ranges::all_of(source_->parts(), [&](const Part& part) {
           return part.array.record.scalar.is_byte() && part.array.packing.is_plain() &&
                  (fills_with_byte || !part.array.may_have_holes);
         });
}

Field::Numbers Field::numbers() const {
  Numbers widest = Numbers::boolean;
  for (const Part& part : source_->parts()) {
    const auto& scalar = part.array.record.scalar;
    using enum Scalar::Kind;
    if (scalar.kind == floating || part.array.packing.is_scaled()) return Numbers::real;
    if (part.array.enum_names == std::vector<std::string>{"FALSE", "TRUE"}) continue;  // as h5py stores booleans
    const bool is_narrow = scalar.is_text() || scalar.bytes < 4 || (scalar.bytes == 4 && scalar.kind == signed_integer);
    widest = std::max(widest, scalar.is_byte() ? Numbers::byte : (is_narrow ? Numbers::int32 : Numbers::int64));
  }
  return widest;
}

bool Field::holds_names() const {
  return spec_.holds_classes && std::ranges::any_of(source_->parts(), [](const Part& part) {
           return part.array.record.scalar.is_text() || !part.array.enum_names.empty();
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
