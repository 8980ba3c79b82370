#include "trainer/infer/prediction_layout.h"

namespace tutti {

PredictionLayout::PredictionLayout(const Head& head, const InferenceData& data)
    : shape_(head.shape), tiling_(data.tiling()) {
  const std::optional<PixelMap>& map = head.pixel_map;
  if (!tiling_ || tiling_->count() == 1 || !map) return;
  const std::size_t axis = map->first_axis;
  const io::Pixels size = tiling_->image();
  shape_ = data.augmentation().resized(map->shape, axis, size);
  image_ = {element_count(shape_) / element_count(axes_from(shape_, axis)), size,
            element_count(axes_from(shape_, axis + data.augmentation().dimensions)) * size_of(head.prediction_dtype())};
}

bool PredictionLayout::assemble(std::int64_t tile, std::int64_t samples, std::span<const std::byte> parts,
                                std::vector<std::byte>& whole) const {
  if (!tiling_ || !image_) {
    whole.assign(parts.begin(), parts.end());
    return !tiling_ || tile == tiling_->middle();
  }
  io::Image batch = *image_;
  batch.planes *= samples;
  whole.resize(batch.planes * batch.size[0] * batch.size[1] * batch.size[2] * batch.pixel_bytes);
  tiling_->paste(tile, batch, parts.data(), whole.data());
  return tile + 1 == tiling_->count();
}

}  // namespace tutti
