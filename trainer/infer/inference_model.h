#pragma once

#include <optional>
#include <vector>

#include "runtime/passes/fold_batch_norms.h"
#include "trainer/infer/saved_run.h"
#include "trainer/model/model_builder.h"

namespace tutti {

// The model sees (raw - mean) / deviation. The lists have one entry, or one for each channel.
struct Normalisation {
  std::vector<double> mean{0};
  std::vector<double> deviation{1};
  std::vector<double> fill;  // stands in for NaN; may be empty
  std::int64_t channel_length = 1;

  [[nodiscard]] bool is_identity() const { return mean == std::vector{0.0} && deviation == std::vector{1.0}; }

  // Whether fp32 would keep the raw values to fewer than 16 bits of their spread.
  [[nodiscard]] bool needs_fp64() const;

  // These take a value's row-major index in a sample, or in a batch.
  [[nodiscard]] std::size_t channel(std::int64_t index) const {
    return mean.size() == 1 ? 0 : static_cast<std::size_t>(index / channel_length) % mean.size();
  }
  [[nodiscard]] double apply(double raw, std::int64_t index) const {
    const std::size_t c = channel(index);
    return (raw - mean[c]) * (1 / deviation[c]);
  }
  [[nodiscard]] double undo(double value, std::int64_t index) const {
    const std::size_t c = channel(index);
    return value * deviation[c] + mean[c];
  }
};

// A batch of outputs as [groups, length, stride]: each of its groups * stride positions has `length` classes or labels.
struct ClassAxis {
  std::int64_t length = 1;
  std::int64_t stride = 1;

  // Of a position's first value.
  [[nodiscard]] std::int64_t offset(std::int64_t position) const {
    return position / stride * length * stride + position % stride;
  }
};

// An output with values for each pixel of a crop.
struct PixelMap {
  Shape shape;  // the output's, or if that is flat, with the target's axes
  std::size_t height_axis = 0;
};

struct GraphOptions {
  bool takes_bytes = false;  // raw uint8 values, which the graph normalises itself
  bool fuses = true;         // ReLUs, sums and means go into their neighbours. Batch norm is folded either way
};

// In the exchange region, the input follows the control.
inline constexpr std::size_t kInputOffset = 2 * kAlignment;

// A forward pass without dropout. Its tensors lie in the arena, in the exchange region, or among the weights.
struct InferenceGraph {
  Graph graph;
  TensorId control = kNoTensor;
  TensorId input = kNoTensor;   // [room, sample...]: normalised values, or ids
  TensorId output = kNoTensor;  // [room, output...], row-major: logits, or normalised values
  TensorId mask = kNoTensor;    // [room, steps], if padded steps of the output are to be left out of scores
  std::vector<FoldedNorm> folds;
};

// A saved run's model, apart from any device and without its weights. Any number of threads may share it.
class InferenceModel {
 public:
  explicit InferenceModel(SavedRun run);

  [[nodiscard]] const SavedRun& run() const { return run_; }
  [[nodiscard]] const RunSpec& spec() const { return run_.spec; }
  [[nodiscard]] const ParameterStore& state() const { return state_; }
  [[nodiscard]] const std::vector<LayerSummary>& layers() const { return layers_; }

  // Of one sample. A single id has no axis.
  [[nodiscard]] const Shape& input_shape() const { return input_shape_; }
  [[nodiscard]] const Shape& output_shape() const { return output_shape_; }

  // Set if the model was trained on crops, and whole samples are to be covered with them.
  [[nodiscard]] const std::optional<PixelMap>& pixel_map() const { return pixel_map_; }

  // Set if the input holds ids, which the caller must keep within these rows: no kernel checks them.
  [[nodiscard]] const std::optional<IdRange>& ids() const { return ids_; }

  // Of the weights, the output, and an input of values: f32 or f64.
  [[nodiscard]] DType dtype() const { return master_dtype(run_.spec.precision); }

  // What keeps the digits of the predictions: f32 or f64.
  [[nodiscard]] DType prediction_dtype() const { return target_normalisation_.needs_fp64() ? DType::f64 : dtype(); }

  [[nodiscard]] const Normalisation& input_normalisation() const { return input_normalisation_; }
  [[nodiscard]] const Normalisation& target_normalisation() const { return target_normalisation_; }
  [[nodiscard]] const std::vector<std::string>& class_names() const { return run_.spec.data.target.class_names; }
  [[nodiscard]] ClassAxis class_axis() const;

  [[nodiscard]] InferenceGraph graph(std::int64_t room, GraphOptions options = {}) const;

  // Turns a graph's output, in dtype(), into predictions of `result_dtype`: undoes the target's
  // normalisation, or with `probabilities` takes the softmax or the sigmoid.
  void finish(const std::byte* outputs, std::int64_t samples, bool probabilities, DType result_dtype,
              void* results) const;

 private:
  SavedRun run_;
  ParameterStore state_;
  std::vector<LayerSummary> layers_;
  std::optional<IdRange> ids_;
  Shape input_shape_;
  Shape output_shape_;
  std::optional<PixelMap> pixel_map_;
  Normalisation input_normalisation_;
  Normalisation target_normalisation_;
};

}  // namespace tutti
