#pragma once

#include "trainer/model/model.h"
#include "trainer/run/metrics/normalisation.h"
#include "trainer/spec/run_spec.h"

namespace tutti {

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
  std::size_t first_axis = 0;
};

// One of a model's outputs, as one of its losses reads it.
struct Head {
  Head(const RunSpec& spec, LossSpec given, const Model::Output& output);

  LossSpec loss;  // with the settings for this output
  io::FieldSpec target;
  std::string name;  // of its predictions
  Shape shape;       // of one sample
  DType dtype;       // as the graph gives it: f32 or f64
  Normalisation normalisation;
  // Set if the model was trained on crops, and whole samples are to be covered with them.
  std::optional<PixelMap> pixel_map;

  [[nodiscard]] ClassAxis class_axis() const;
  // What keeps the digits of the predictions: f32 or f64.
  [[nodiscard]] DType prediction_dtype() const { return normalisation.needs_fp64() ? DType::f64 : dtype; }
  // Whether the mean and std change from pixel to pixel, so that they fit only the central crop.
  [[nodiscard]] bool varies_over_pixels() const;

  // Turns a graph's output into predictions of `result_dtype`: undoes the target's normalisation, or with
  // `probabilities` takes the softmax or the sigmoid of a head over classes.
  void finish(const std::byte* outputs, std::int64_t samples, bool probabilities, DType result_dtype,
              void* results) const;
};

}  // namespace tutti
