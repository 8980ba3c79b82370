#include "trainer/infer/prediction_layout.h"

namespace tutti {

PredictionLayout::PredictionLayout(const InferenceModel& model, const InferenceData& data)
    : shape_(model.output_shape()) {
  const std::optional<PixelMap>& map = model.pixel_map();
  if (!map) return;
  const Shape input = io::Field(data.sources().front(), model.spec().data.input).sample_shape();
  const std::size_t axis = map->height_axis;
  const io::Pixels size{input[input.size() - 2], input.back()};
  const io::Pixels crop{map->shape[axis], map->shape[axis + 1]};
  if (size == crop) return;
  shape_ = map->shape;
  shape_[axis] = size[0];
  shape_[axis + 1] = size[1];
  tiling_.emplace(size, crop);
  image_ = {element_count(shape_) / element_count(axes_from(shape_, axis)), size,
            element_count(axes_from(shape_, axis + 2)) * size_of(model.prediction_dtype())};
}

bool PredictionLayout::assemble(std::int64_t tile, std::int64_t samples, std::span<const std::byte> parts,
                                std::vector<std::byte>& whole) const {
  if (!tiling_) {
    whole.assign(parts.begin(), parts.end());
    return true;
  }
  io::Image batch = image_;
  batch.planes *= samples;
  whole.resize(batch.planes * batch.size[0] * batch.size[1] * batch.pixel_bytes);
  tiling_->paste(tile, batch, parts.data(), whole.data());
  return tile + 1 == tiling_->count();
}

}  // namespace tutti
