#pragma once

#include "io/samples/field_spec.h"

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

Normalisation normalisation_of(const io::FieldSpec& spec, const Shape& shape);

}  // namespace tutti
