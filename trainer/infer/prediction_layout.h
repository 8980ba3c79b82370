#pragma once

#include <span>

#include "io/samples/tiling.h"
#include "trainer/infer/inference_data.h"

namespace tutti {

// A whole sample's prediction: the model's output, or the outputs for its tiles side by side.
class PredictionLayout {
 public:
  PredictionLayout(const Head& head, const InferenceData& data);

  [[nodiscard]] const Shape& shape() const { return shape_; }

  // Puts the predictions for one tile of some samples into `whole`. Gives whether that is now complete.
  bool assemble(std::int64_t tile, std::int64_t samples, std::span<const std::byte> parts,
                std::vector<std::byte>& whole) const;

 private:
  Shape shape_;
  std::optional<io::Tiling> tiling_;
  std::optional<io::Image> image_;  // unless the sample has no pixels, and its middle tile stands for it
};

}  // namespace tutti
