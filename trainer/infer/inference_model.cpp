#include "trainer/infer/inference_model.h"

#include <cmath>
#include <utility>

#include "io/samples/tiling.h"
#include "runtime/base/error.h"
#include "runtime/ops/cast.h"
#include "runtime/ops/control.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/layout.h"
#include "runtime/passes/fuse.h"
#include "runtime/passes/verify.h"

namespace tutti {
namespace {

static_assert(sizeof(ops::StepControl) <= kInputOffset);

Normalisation normalisation_of(const io::FieldSpec& spec, const Shape& shape) {
  Normalisation result{spec.mean, spec.deviation, spec.fill};
  const std::size_t entries = std::max({spec.mean.size(), spec.deviation.size(), spec.fill.size()});
  if (entries == 1) return result;
  const std::int64_t axes = std::ssize(shape);
  const std::int64_t axis = spec.channel_axis < 0 ? spec.channel_axis + axes : spec.channel_axis;
  const std::int64_t channels = axis >= 0 && axis < axes ? shape[axis] : 0;
  for (std::vector<double>* list : {&result.mean, &result.deviation, &result.fill}) {
    if (list->empty()) continue;
    if (list->size() == 1) list->resize(entries, double{list->front()});
    const std::int64_t surplus = std::ssize(*list) - channels;
    // A crop may have cut the channel axis, from both ends.
    if (channels == 0 || list->size() != entries || surplus < 0 || (surplus > 0 && axis < axes - 2)) {
      reject("{}.mean and std do not suit samples of shape {}. Give one value, or one for each channel", spec.key,
             to_string(shape));
    }
    list->erase(list->begin(), list->begin() + surplus / 2);
    list->resize(channels);
  }
  result.channel_length = element_count(axes_from(shape, axis + 1));
  return result;
}

std::optional<PixelMap> find_pixel_map(const SavedRun& run, const Shape& output) {
  const std::optional<io::Pixels>& crop = run.spec.data.loading.augmentation.crop_size;
  if (!crop) return std::nullopt;
  const bool has_labels = run.spec.loss.kind == ops::LossKind::cross_entropy;
  const bool classes_last = has_labels && output.size() <= 2;
  if (const auto axis = io::height_axis(output, *crop); axis && !classes_last) return PixelMap{output, *axis};
  const auto axis = io::height_axis(run.target_shape, *crop);
  if (!axis || (has_labels && !classes_last)) return std::nullopt;
  const Shape shape = classes_last ? concatenate(run.target_shape, {output.back()}) : run.target_shape;
  return element_count(shape) == element_count(output) ? std::optional(PixelMap{shape, *axis}) : std::nullopt;
}

// Whether the mean and std change from pixel to pixel, so that they fit only the central crop.
bool varies_over_pixels(const Normalisation& normalisation, const PixelMap& map) {
  return normalisation.mean.size() > 1 &&
         normalisation.channel_length < element_count(axes_from(map.shape, map.height_axis));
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

bool Normalisation::needs_fp64() const {
  for (std::size_t c = 0; c < mean.size(); ++c) {
    if (std::abs(mean[c]) > 0x1p8 * deviation[c] || deviation[c] > 0x1p100 || deviation[c] < 0x1p-100) return true;
  }
  return false;
}

InferenceModel::InferenceModel(SavedRun run) : run_(std::move(run)), input_shape_(run_.input_shape) {
  // As in training, the input is taken for values until a layer says otherwise.
  const bool is_one_number = input_shape_.empty();
  if (is_one_number) input_shape_ = {1};
  Graph graph;
  const TensorId control = graph.add_tensor(ops::StepControl::type());
  const TensorId x = graph.add_tensor({concatenate({1}, input_shape_), spec().precision});
  ModelBuilder builder(graph, state_,
                       {.training = false,
                        .control = control,
                        .precision = spec().precision,
                        .input = x,
                        .input_is_scalar = is_one_number});
  output_shape_ = axes_from(graph.shape(builder.apply(spec().model, x)), 1);
  layers_ = builder.summaries();
  ids_ = builder.id_range();

  input_normalisation_ = normalisation_of(spec().data.input, input_shape_);
  const bool fits = !run_.target_shape.empty() && element_count(run_.target_shape) == element_count(output_shape_);
  target_normalisation_ = normalisation_of(spec().data.target, fits ? run_.target_shape : output_shape_);
  if (ids_ && is_one_number) input_shape_.clear();

  pixel_map_ = find_pixel_map(run_, output_shape_);
  if (pixel_map_ && varies_over_pixels(target_normalisation_, *pixel_map_)) {
    run_.notes.emplace_back(
        "data.target's mean and std differ from pixel to pixel, so only the central crop is covered");
    pixel_map_.reset();
  }
  run_.spec.data.loading.augmentation.tiles = pixel_map_.has_value();
}

ClassAxis InferenceModel::class_axis() const {
  const bool is_image = output_shape_.size() > 2;
  return {ops::class_count(concatenate({1}, output_shape_)), is_image ? element_count(axes_from(output_shape_, 1)) : 1};
}

InferenceGraph InferenceModel::graph(std::int64_t room, GraphOptions options) const {
  InferenceGraph result;
  Graph& graph = result.graph;
  const Shape shape = concatenate({room}, input_shape_);
  const DType delivered = ids_ ? DType::i32 : (options.takes_bytes ? DType::u8 : dtype());
  result.control = graph.add_tensor(ops::StepControl::type(), {Region::exchange, 0});
  TensorId x = result.input = graph.add_tensor({shape, delivered}, {Region::exchange, kInputOffset});
  if (delivered == DType::u8) {
    std::vector<double> gain = input_normalisation_.deviation;
    for (double& value : gain) value = 1 / value;
    x = graph.apply(make_op<ops::Normalize>(input_normalisation_.mean, gain), {x}, {shape, dtype()});
  }
  if (!ids_) x = ops::cast(graph, x, spec().precision);

  ParameterStore state = state_;
  ModelBuilder builder(graph, state,
                       {.training = false, .control = result.control, .precision = spec().precision, .input = x});
  const TensorId last = builder.apply(spec().model, x);
  result.output = ops::cast(graph, ops::to_layout(graph, last, Layout::row_major), dtype());
  if (builder.mask() != kNoTensor && output_shape_.size() == 2 && output_shape_[0] == graph.shape(builder.mask())[1]) {
    result.mask = builder.mask();
  }
  const std::vector kept{result.output, result.mask};
  result.folds = fold_batch_norms(graph, kept);
  if (options.fuses) fuse(graph, {.kept = kept});
  verify(graph);
  return result;
}

void InferenceModel::finish(const std::byte* outputs, std::int64_t samples, bool probabilities, DType result_dtype,
                            void* results) const {
  const std::int64_t count = samples * element_count(output_shape_);
  const ops::LossKind loss = spec().loss.kind;
  with_float_type(result_dtype, [&]<class T>(T) {
    T* values = static_cast<T*>(results);
    with_float_type(dtype(), [&]<class Output>(Output) {
      const auto* raw = reinterpret_cast<const Output*>(outputs);
      if (target_normalisation_.is_identity()) {
        std::transform(raw, raw + count, values, [](Output value) { return static_cast<T>(value); });
      } else {
        for (std::int64_t i = 0; i < count; ++i) values[i] = static_cast<T>(target_normalisation_.undo(raw[i], i));
      }
    });
    if (probabilities && loss == ops::LossKind::cross_entropy) {
      const ClassAxis axis = class_axis();
      for (std::int64_t position = 0; position < count / axis.length; ++position) {
        take_softmax(values + axis.offset(position), axis);
      }
    } else if (probabilities && loss == ops::LossKind::binary_cross_entropy) {
      for (std::int64_t i = 0; i < count; ++i) values[i] = static_cast<T>(1 / (1 + std::exp(-double{values[i]})));
    }
  });
}

}  // namespace tutti
