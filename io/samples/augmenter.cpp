#include "io/samples/augmenter.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/math/random.h"

namespace tutti::io {
namespace {

// Beyond those of ImageChange::random.
constexpr std::uint64_t kScaleDraw = 64;
constexpr std::uint64_t kShiftDraw = 65;
constexpr std::uint64_t kNoiseDraw = 66;

bool lists(const std::vector<std::string>& names, const Field& field) {
  return std::ranges::count(names, field.spec().name) > 0;
}

// The input with the most axes, and a sequence only if there is no other. Without a model, any field may be it.
const Field& leading_field(const std::vector<Field>& fields, const Augmentation& settings) {
  return *std::ranges::max_element(fields, {}, [&](const Field& field) {
    const std::size_t axes = field.is_scalar() ? 0 : field.sample_shape().size();
    return std::tuple(!lists(settings.unmoved_fields, field), field.spec().is_input(),
                      axes > 1 && !field.spec().is_sequence, axes);
  });
}

// Such as the colours of [32, 32, 3], or the leads of [12, 5000].
bool looks_like_channels(const Shape& shape, std::int64_t axis) {
  constexpr std::int64_t kMostChannels = 16;
  for (std::int64_t other = std::max<std::int64_t>(std::ssize(shape) - 3, 0); other < std::ssize(shape); ++other) {
    if (other != axis && shape[other] < 4 * shape[axis]) return false;
  }
  return shape[axis] <= kMostChannels;
}

bool is_cut_by_patches(const Field& field, std::int64_t axis) {
  const std::int64_t from_end = std::ssize(field.sample_shape()) - axis;
  return from_end <= std::ssize(field.source().patch()) &&
         std::ranges::any_of(field.source().samples().extents, [&](const auto& entry) {
           return *(entry.second.end() - from_end) != field.sample_shape()[axis];
         });
}

// Rejects moves that would spoil the image without a sign.
void check_moved_axes(const Augmentation& settings, const Field& image, Pixels size) {
  const Shape& shape = image.sample_shape();
  const Pixels crop = settings.crop_size.value_or(size);
  std::int64_t axis = settings.first_axis + (settings.first_axis < 0 ? std::ssize(shape) : 0);
  for (std::size_t place = size.size() - settings.dimensions; place < size.size(); ++place, ++axis) {
    const bool is_moved = settings.flips[place] || settings.rolls[place] || settings.turns[place] ||
                          settings.padding[place] > 0 || crop[place] < size[place];
    if (is_moved && settings.has_guessed_axes && looks_like_channels(shape, axis)) {
      reject(
          "data.augment would move axis {} of {}, whose shape is {}, but that looks like its channels. Name the axes "
          "to move in data.augment.axes",
          axis, image.spec().key, to_string(shape));
    }
    if (settings.rolls[place] && is_cut_by_patches(image, axis)) {
      reject(
          "data.augment.roll would join the two ends of a patch of {}, which are no neighbours. Give data.patches.size "
          "the whole of axis {}, and cut that with data.augment.crop",
          image.spec().key, axis);
    }
  }
}

// By the method of Box and Muller.
std::array<float, 2> normal_pair(std::uint64_t bits) {
  const float radius = std::sqrt(-2 * std::log((static_cast<float>(bits >> 32U) + 1) * 0x1p-32F));
  const float angle = static_cast<float>(bits & 0xffffffU) * (std::numbers::pi_v<float> * 0x1p-23F);
  return {radius * std::cos(angle), radius * std::sin(angle)};
}

}  // namespace

Augmenter::Augmenter(Augmentation settings, const std::vector<Field>& fields, bool is_training)
    : settings_(std::move(settings)), is_training_(is_training) {
  const Field& image = leading_field(fields, settings_);
  const IntensityChange& intensity = settings_.intensity;
  for (const Field& field : fields) {
    const FieldSpec& spec = field.spec();
    Plan& plan = fields_.emplace_back();
    plan.shape = field.sample_shape();
    plan.is_input = spec.is_input() || &field == &image;
    plan.is_target = spec.is_target();
    // A field that is an input and a target stays clean as the target.
    const bool is_first_use =
        &*std::ranges::find(fields, spec.name, [](const Field& each) { return each.spec().name; }) == &field;
    plan.changes_values = is_training && intensity.any() && !spec.is_mask() &&
                          (intensity.fields.empty() ? plan.is_input : is_first_use && lists(intensity.fields, field));
    plan.noise_stream = stable_hash(spec.name);
    plan.is_padded = spec.pad_to > 0;
    if (spec.padding) plan.padding_mark = spec.padding->value;
  }
  if (is_training ? settings_.changes_pixels() : settings_.crop_size.has_value()) find_images(fields, image);
}

Pixels Augmenter::size_of_image(const Field& image) const {
  const Shape& shape = image.sample_shape();
  const auto count = static_cast<std::int64_t>(settings_.dimensions);
  const std::int64_t first = settings_.first_axis + (settings_.first_axis < 0 ? std::ssize(shape) : 0);
  if (first < 0 || first + count > std::ssize(shape)) {
    reject(
        "data.augment changes {} axes from axis {} on, but samples of {} have shape {}. Name the axes in "
        "data.augment.axes, or give {}.shape as [C, H, W]",
        count, settings_.first_axis, image.label(), to_string(shape), image.spec().key);
  }
  Pixels size{1, 1, 1};
  std::copy_n(shape.begin() + first, count, size.end() - count);
  const Pixels crop = settings_.crop_size.value_or(size);
  const auto listed = [&](Pixels extents) { return join(Shape(extents.end() - count, extents.end()), " by "); };
  std::int64_t turned = 0;
  for (std::size_t axis = 0; axis < size.size(); ++axis) {
    if (crop[axis] > size[axis]) {
      reject("data.augment.crop.size is {}, but samples of shape {} are smaller", listed(crop), to_string(shape));
    }
    if (!settings_.turns[axis]) continue;
    if (turned > 0 && turned != crop[axis]) {
      reject("data.augment.quarter_turns needs axes of one length, but those of {} are {}. Crop them, or turn others",
             image.label(), listed(crop));
    }
    turned = crop[axis];
  }
  return size;
}

void Augmenter::find_images(const std::vector<Field>& fields, const Field& image) {
  const Pixels size = size_of_image(image);
  if (is_training_) check_moved_axes(settings_, image, size);
  const Pixels crop = settings_.crop_size.value_or(size);
  bool has_target_image = fields.back().spec().is_input();  // without targets, there are only the settings to go by
  for (std::size_t index = 0; index < fields.size(); ++index) {
    const Field& field = fields[index];
    Plan& plan = fields_[index];
    const Shape& shape = field.sample_shape();
    if (lists(settings_.unmoved_fields, field)) continue;
    std::optional<std::size_t> axis = settings_.find_axes(shape, size);
    if (field.spec().is_sequence && shape.size() == 2 && !image.spec().is_sequence) {
      axis = settings_.dimensions == 1 && shape[0] == size[2] ? std::optional<std::size_t>(0) : std::nullopt;
    }
    plan.is_left_behind = !axis && is_training_ && settings_.moves_pixels();
    const std::int64_t length = element_count(shape);
    if (plan.is_left_behind && settings_.has_guessed_axes && image.sample_shape().size() == 2 && length > 1 &&
        std::ranges::count(shape, length) > 0 && std::ranges::count(image.sample_shape(), length) > 0) {
      reject(
          "data.augment cannot tell whether {} of shape {} shares an axis with {} of shape {}. Give data.augment.axes",
          field.spec().key, to_string(shape), image.spec().key, to_string(image.sample_shape()));
    }
    if (!axis || !(plan.is_input || settings_.moves_pixels())) continue;
    plan.image = Image{element_count(shape) / element_count(axes_from(shape, *axis)), size, 0};
    plan.pixel_values = element_count(axes_from(shape, *axis + settings_.dimensions));
    plan.shape = settings_.resized(shape, *axis, crop);
    has_target_image |= plan.is_target || (field.spec().role == FieldRole::operand && !plan.is_input);
  }
  if (!is_training_ && settings_.tiles && has_target_image) tiling_.emplace(size, crop);
}

void Augmenter::add_target_copy(std::size_t field) {
  Plan plan = fields_[field];
  plan.is_target = true;
  plan.is_input = plan.changes_values = false;
  fields_.push_back(std::move(plan));
}

void Augmenter::prepare(const std::vector<Field>& fields) {
  for (std::size_t index = 0; index < fields.size(); ++index) {
    Plan& plan = fields_[index];
    plan.dtype = fields[index].use().dtype;
    plan.bytes = element_count(plan.shape) * size_of(plan.dtype);
    if (plan.image) plan.image->pixel_bytes = plan.pixel_values * size_of(plan.dtype);
    const double fill = fields[index].spec().is_mask() ? 0 : settings_.fill;
    if (plan.image || tiling_) plan.blank = fields[index].blank_sample(fill);
    if (plan.changes_values && !is_float(plan.dtype) && !settings_.intensity.fields.empty()) {
      reject("data.augment.intensity_fields names {}, which holds whole numbers for the model. Remove it",
             fields[index].spec().key);
    }
    plan.changes_values &= is_float(plan.dtype);
  }
}

void Augmenter::move(const Plan& plan, std::uint64_t key, std::int64_t tile, const std::byte* values,
                     std::byte* place) const {
  if (tiling_ && plan.is_target) {
    // The target is missing where another tile owns it, so that it counts once.
    std::memcpy(place, !plan.image && tile == tiling_->middle() ? values : plan.blank.data(), plan.bytes);
    if (plan.image) tiling_->cut(tile, *plan.image, values, place);
  } else if (!plan.image) {
    std::memcpy(place, values, plan.bytes);
  } else if (is_training_) {
    ImageChange change = ImageChange::random(settings_, plan.image->size, key);
    if (!plan.is_input) change.cut_end = change.cut_begin;
    change.apply(*plan.image, values, plan.blank.data(), place);
  } else {
    (tiling_ ? tiling_->crop(tile) : ImageChange::centred(settings_, plan.image->size))
        .apply(*plan.image, values, plan.blank.data(), place);
  }
}

template <class T>
void Augmenter::change_values(const Plan& plan, std::uint64_t key, std::span<T> values) const {
  const IntensityChange& intensity = settings_.intensity;
  const auto draw = [&](const std::array<double, 2>& range, std::uint64_t counter) {
    return static_cast<T>(std::lerp(range[0], range[1], math::uniform(key, counter)));
  };
  const T factor = draw(intensity.scale, kScaleDraw);
  const T shift = draw(intensity.shift, kShiftDraw);
  const auto deviation = static_cast<T>(intensity.noise);
  const auto mark = static_cast<T>(plan.padding_mark.value_or(std::nan("")));
  const std::uint64_t noise_key = math::random64(math::random64(key, kNoiseDraw), plan.noise_stream);
  std::array<float, 2> noise{};
  for_each_piece({0, std::ssize(values)}, std::ssize(values) / (plan.is_padded ? plan.shape[0] : 1), [&](Range row) {
    const auto is_zero = [](T value) { return value == 0; };
    if (plan.is_padded && std::ranges::all_of(values.subspan(row.begin, row.size()), is_zero)) return;
    for (std::int64_t i = row.begin; i < row.end; ++i) {
      if (deviation > 0 && (i % 2 == 0 || i == row.begin)) noise = normal_pair(math::random64(noise_key, i / 2));
      if (values[i] != mark) values[i] = values[i] * factor + shift + deviation * noise[i % 2];
    }
  });
}

void Augmenter::deliver(std::size_t field, std::uint64_t key, std::int64_t tile, const std::byte* values,
                        std::byte* place) const {
  const Plan& plan = fields_[field];
  move(plan, key, tile, values, place);
  if (!plan.changes_values) return;
  with_float_type(plan.dtype, [&]<class T>(T) {
    change_values(plan, key, std::span(reinterpret_cast<T*>(place), plan.bytes / sizeof(T)));
  });
}

}  // namespace tutti::io
