#include "trainer/infer/head.h"

#include <algorithm>
#include <cmath>

namespace tutti {
namespace {

std::optional<PixelMap> find_pixel_map(const Shape& output, const Shape& target, const io::Augmentation& augmentation,
                                       bool has_labels) {
  if (!augmentation.crop_size) return std::nullopt;
  const io::Pixels crop = *augmentation.crop_size;
  const bool classes_last = has_labels && output.size() <= 2;
  if (const auto axis = augmentation.find_axes(output, crop);
      axis && (!classes_last || *axis + augmentation.dimensions < output.size()))
    return PixelMap{output, *axis};
  const auto axis = augmentation.find_axes(target, crop);
  if (!axis || (has_labels && !classes_last)) return std::nullopt;
  const Shape shape = classes_last ? concatenate(target, {output.back()}) : target;
  return element_count(shape) == element_count(output) ? std::optional(PixelMap{shape, *axis}) : std::nullopt;
}

template <class T>
void take_softmax(T* values, ClassAxis axis) {
  const std::int64_t end = axis.length * axis.stride;
  T top = values[0];
  for (std::int64_t i = 0; i < end; i += axis.stride) top = std::max(top, values[i]);
  double total = 0;
  for (std::int64_t i = 0; i < end; i += axis.stride) total += values[i] = std::exp(values[i] - top);
  for (std::int64_t i = 0; i < end; i += axis.stride) values[i] = static_cast<T>(values[i] / total);
}

}  // namespace

Head::Head(const RunSpec& spec, LossSpec given, const Model::Output& output)
    : loss(std::move(given)),
      target(loss.has_target() ? spec.data.fields[loss.target] : io::FieldSpec{}),
      name(spec.names_outputs ? output.name : "predictions"),
      shape(output.sample),
      dtype(master_dtype(spec.precision)) {
  loss.settings = loss.settings_for(shape);
  const auto& shapes = spec.data.earlier.sample_shapes;
  const Shape stored = shapes.contains(target.name) ? shapes.at(target.name) : Shape{};
  normalisation =
      normalisation_of(target, !stored.empty() && element_count(stored) == element_count(shape) ? stored : shape);
  pixel_map = find_pixel_map(shape, stored, spec.data.loading.augmentation, ops::takes_labels(loss.settings.kind));
}

ClassAxis Head::class_axis() const {
  return {ops::class_count(concatenate({1}, shape)), shape.size() > 2 ? element_count(axes_from(shape, 1)) : 1};
}

bool Head::varies_over_pixels() const {
  return pixel_map && normalisation.mean.size() > 1 &&
         normalisation.channel_length < element_count(axes_from(pixel_map->shape, pixel_map->first_axis));
}

void Head::finish(const std::byte* outputs, std::int64_t samples, bool probabilities, DType result_dtype,
                  void* results) const {
  const std::int64_t count = samples * element_count(shape);
  with_float_type(result_dtype, [&]<class T>(T) {
    T* values = static_cast<T*>(results);
    with_float_type(dtype, [&]<class Output>(Output) {
      const auto* raw = reinterpret_cast<const Output*>(outputs);
      if (normalisation.is_identity()) {
        std::transform(raw, raw + count, values, [](Output value) { return static_cast<T>(value); });
      } else {
        for (std::int64_t i = 0; i < count; ++i) values[i] = static_cast<T>(normalisation.undo(raw[i], i));
      }
    });
    if (probabilities && ops::takes_labels(loss.settings.kind)) {
      const ClassAxis axis = class_axis();
      for (std::int64_t position = 0; position < count / axis.length; ++position) {
        take_softmax(values + axis.offset(position), axis);
      }
    } else if (probabilities && loss.settings.has_accuracy()) {
      for (std::int64_t i = 0; i < count; ++i) values[i] = static_cast<T>(1 / (1 + std::exp(-double{values[i]})));
    }
  });
}

}  // namespace tutti
