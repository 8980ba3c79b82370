#pragma once

#include "trainer/infer/inference_data.h"
#include "trainer/infer/prediction_layout.h"

namespace tutti::predict {

// One of the arrays that `predict` writes.
struct Output {
  Head head;
  std::size_t index;  // among the model's outputs
  PredictionLayout layout;
  std::optional<io::FieldSpec> target;  // what it predicts, where that can be told
  bool has_target_units = false;
  // The first of the axes along which the tiles of a sample are put together. Without it, they are averaged.
  std::optional<std::size_t> patch_axis;

  // The same at every rollout step. `source` is any of the data's.
  [[nodiscard]] Shape whole_shape(const io::Source& source, std::int64_t sample) const;
  [[nodiscard]] std::size_t value_bytes() const { return size_of(head.prediction_dtype()); }
};

// A captured loss does not say what it compares an output with. That is taken to be the field of the output's name or
// its shape, if only one can be meant; or of several steps of one variable, the first.
std::optional<io::FieldSpec> likely_target(const RunSpec& spec, const Head& head);

// The model's last `layers` outputs; or if that is 0, all. Rejects one whose tiles cannot be put together.
std::vector<Output> outputs_to_write(const InferenceModel& model, const InferenceData& data, std::size_t layers);

// Some samples of an output; or of one axis of them, some places.
struct Piece {
  std::size_t output = 0;
  Range samples;
  std::optional<std::size_t> axis;
  Range places;
};

}  // namespace tutti::predict
