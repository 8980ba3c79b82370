#include "trainer/infer/predict/blend.h"

#include <cmath>

#include "trainer/infer/predict/labels.h"

namespace tutti::predict {
namespace {

// A Gaussian whose deviation is an eighth of the tile.
std::vector<float> bell_over(const Shape& size) {
  std::vector<float> weights{1};
  for (const std::int64_t length : size) {
    for (const float outer : std::exchange(weights, {})) {
      for (std::int64_t place = 0; place < length; ++place) {
        const double distance = 8 * ((static_cast<double>(place) + 0.5) / static_cast<double>(length) - 0.5);
        weights.push_back(outer * static_cast<float>(std::exp(-distance * distance / 2)));
      }
    }
  }
  return weights;
}

Shape patch_size(const io::Source& source) { return source.samples().rules.patches.value_or(io::PatchSpec{}).size; }

}  // namespace

Blend::Blend(const Output& output, const io::Source& source, double overlap, std::int64_t first_sample)
    : output_(output),
      source_(source),
      size_(output.patch_axis ? patch_size(source) : Shape{1}),
      overlap_(overlap),
      window_(bell_over(size_)),
      sample_(first_sample) {
  const Shape& shape = output.layout.shape();
  if (output.patch_axis) depth_ = element_count(axes_from(shape, *output.patch_axis + size_.size()));
  planes_ = element_count(shape) / element_count(size_) / depth_;
}

void Blend::begin_sample() {
  const Shape patch = patch_size(source_);
  const io::PatchPoint extent = source_.samples().extent_of(sample_);
  tiles_ = io::Tiles(extent, io::last_extents(patch, patch.size()), overlap_);
  extent_ = output_.patch_axis ? Shape(extent.end() - patch.size(), extent.end()) : size_;
  slice_ = element_count(axes_from(extent_, 1));
  std::vector<Shape> picks;
  for (const std::int64_t length : axes_from(size_, 1)) picks.push_back(first_numbers(length));
  tile_pixels_ = flat_indices(axes_from(extent_, 1), picks);
  sums_.assign(element_count({planes_, size_[0], slice_, depth_}), 0);
  weights_.assign(size_[0] * slice_, 0);
  emitted_ = 0;
}

template <class T>
void Blend::add(const T* tile, const Emit& emit) {
  if (tile_ == 0) begin_sample();
  const io::PatchPoint place = tiles_[tile_].corner;
  const Shape corner = output_.patch_axis ? Shape(place.end() - size_.size(), place.end()) : Shape{0};
  emit_until(corner[0], emit);
  std::int64_t origin = 0;
  for (std::size_t axis = 1; axis < corner.size(); ++axis) origin = origin * extent_[axis] + corner[axis];
  for (std::int64_t plane = 0; plane < planes_; ++plane) {
    const float* weight = window_.data();
    for (std::int64_t z = corner[0]; z < corner[0] + size_[0]; ++z) {
      const std::int64_t first = z % size_[0] * slice_ + origin;
      double* sums = sums_.data() + (plane * size_[0] * slice_ + first) * depth_;
      for (const std::int64_t pixel : tile_pixels_) {
        for (std::int64_t i = 0; i < depth_; ++i) sums[pixel * depth_ + i] += double{*weight} * *tile++;
        if (plane == 0) weights_[first + pixel] += *weight;
        ++weight;
      }
    }
  }
  if (++tile_ < tiles_.count()) return;
  emit_until(extent_[0], emit);
  tile_ = 0;
  ++sample_;
}

template void Blend::add(const float* tile, const Emit& emit);
template void Blend::add(const double* tile, const Emit& emit);

void Blend::emit_until(std::int64_t end, const Emit& emit) {
  const Range places{std::exchange(emitted_, end), end};
  if (places.size() == 0) return;
  std::vector<double> values;
  values.reserve(planes_ * places.size() * slice_ * depth_);
  for (std::int64_t plane = 0; plane < planes_; ++plane) {
    for (std::int64_t z = places.begin; z < places.end; ++z) {
      const std::int64_t first = z % size_[0] * slice_;
      double* sum = sums_.data() + (plane * size_[0] * slice_ + first) * depth_;
      for (double& weight : std::span(weights_).subspan(first, slice_)) {
        for (std::int64_t i = 0; i < depth_; ++i) values.push_back(std::exchange(*sum++, 0) / weight);
        if (plane + 1 == planes_) weight = 0;
      }
    }
  }
  Shape shape = output_.whole_shape(source_, sample_);
  if (output_.patch_axis) shape[*output_.patch_axis] = places.size();
  emit({0, {sample_, sample_ + 1}, output_.patch_axis, places}, shape, values);
}

}  // namespace tutti::predict
