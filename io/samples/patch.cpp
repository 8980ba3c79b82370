#include "io/samples/patch.h"

namespace tutti::io {

PatchPoint last_extents(const Shape& shape, std::size_t axes) {
  PatchPoint extents{1, 1, 1, 1};
  std::copy_n(shape.rbegin(), axes, extents.rbegin());
  return extents;
}

Patch Patch::at(PatchPoint corner, PatchPoint size) {
  Patch patch{corner, size};
  for (std::size_t axis = 0; axis < kMostPatchAxes; ++axis) patch.owned[axis].end = size[axis];
  return patch;
}

Tiles::Tiles(PatchPoint extent, PatchPoint size, double overlap) : extent_(extent), size_(size) {
  for (std::size_t axis = 0; axis < kMostPatchAxes; ++axis) {
    const auto stride = static_cast<std::int64_t>(static_cast<double>(size[axis]) * (1 - overlap));
    along_[axis] = ceil_div(extent[axis] - size[axis], std::max<std::int64_t>(stride, 1)) + 1;
    count_ *= along_[axis];
  }
}

Patch Tiles::operator[](std::int64_t tile) const {
  Patch patch = Patch::at({}, size_);
  for (std::size_t axis = kMostPatchAxes; axis-- > 0; tile /= along_[axis]) {
    const std::int64_t gaps = along_[axis] - 1;
    if (gaps == 0) continue;
    const std::int64_t slack = extent_[axis] - size_[axis];
    const auto corner = [&](std::int64_t index) { return slack / gaps * index + slack % gaps * index / gaps; };
    const auto border = [&](std::int64_t next) { return (corner(next - 1) + size_[axis] + corner(next)) / 2; };
    const std::int64_t index = tile % along_[axis];
    patch.corner[axis] = corner(index);
    if (index > 0) patch.owned[axis].begin = border(index) - corner(index);
    if (index < gaps) patch.owned[axis].end = border(index + 1) - corner(index);
  }
  return patch;
}

}  // namespace tutti::io
