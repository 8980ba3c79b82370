#include "runtime/ops/access.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <ranges>

namespace tutti::ops {

AxisOrder row_major_order(std::size_t axes) {
  AxisOrder order(axes);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Access dense_access(const Shape& shape, const AxisOrder& order) {
  Access access{Shape(shape.size())};
  std::int64_t stride = 1;
  for (const std::size_t axis : order | std::views::reverse) {
    access.strides[axis] = shape[axis] == 1 ? 0 : stride;
    stride *= shape[axis];
  }
  return access;
}

// An insertion sort, since an axis may have to pass others that it cannot be compared with.
AxisOrder memory_order(const Shape& shape, std::span<const Access> accesses) {
  const auto compare = [&](std::size_t a, std::size_t b) -> std::int64_t {
    if (shape[a] == 1 || shape[b] == 1) return 0;
    for (const auto& [strides, offset] : accesses) {
      if (strides[a] != 0 && strides[b] != 0) return std::abs(strides[a]) - std::abs(strides[b]);
    }
    return 0;
  };
  AxisOrder order;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    auto place = order.end();
    for (auto other = order.end(); other != order.begin() && compare(axis, *(other - 1)) >= 0; --other) {
      if (compare(axis, *(other - 1)) > 0) place = other - 1;
    }
    order.insert(place, axis);
  }
  return order;
}

bool lies_within(const Shape& shape, const Access& access, std::int64_t count) {
  if (access.strides.size() != shape.size()) return false;
  __int128_t lowest = access.offset;
  __int128_t highest = access.offset;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    (access.strides[axis] < 0 ? lowest : highest) += __int128_t{shape[axis] - 1} * access.strides[axis];
  }
  return lowest >= 0 && highest < count;
}

bool is_free_of_overlap(const Shape& shape, const Access& access) {
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && access.strides[axis] != 0) axes.emplace_back(std::abs(access.strides[axis]), shape[axis]);
  }
  std::ranges::sort(axes);
  std::int64_t reach = 0;
  for (const auto& [stride, length] : axes) {
    if (stride <= reach) return false;
    reach += stride * (length - 1);
  }
  return true;
}

std::int64_t place_count(const Shape& shape, const Access& access) {
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) count *= access.strides[axis] == 0 ? 1 : shape[axis];
  return count;
}

void coalesce(Shape& shape, const AxisOrder& order, std::span<Access* const> accesses) {
  Shape lengths;
  AxisOrder innermost;  // of each run of axes that are joined
  for (const std::size_t axis : order) {
    if (shape[axis] == 1) continue;
    const auto goes_on = [&](const Access* a) {
      return a->strides[innermost.back()] == a->strides[axis] * shape[axis];
    };
    if (lengths.empty() || !std::ranges::all_of(accesses, goes_on)) {
      lengths.push_back(1);
      innermost.push_back(axis);
    }
    lengths.back() *= shape[axis];
    innermost.back() = axis;
  }
  for (Access* access : accesses) {
    Shape strides;
    for (const std::size_t axis : innermost) strides.push_back(access->strides[axis]);
    access->strides = std::move(strides);
  }
  shape = std::move(lengths);
}

std::optional<Composition> Composition::find(const Shape& shape, const Access& access, const Shape& tensor) {
  const Shape units = dense_access(tensor).strides;
  Composition result;
  result.outer_axes_ = shape.size();
  for (std::size_t axis = 0; axis < tensor.size(); ++axis) {
    result.start_.push_back(units[axis] == 0 ? 0 : access.offset / units[axis] % tensor[axis]);
  }
  Shape lowest = result.start_;
  Shape highest = result.start_;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    for (std::int64_t done = 1; done < shape[axis];) {
      const std::int64_t stride = access.strides[axis] * done;
      std::int64_t length = shape[axis] / done;
      Piece piece{axis, done, 0, 0};
      if (stride != 0) {
        const auto unit = std::ranges::find_if(units, [&](std::int64_t u) { return u != 0 && u <= std::abs(stride); });
        if (unit == units.end() || stride % *unit != 0) return std::nullopt;
        piece.inner_axis = unit - units.begin();
        piece.inner_step = stride / *unit;
        const std::int64_t room = tensor[piece.inner_axis];
        if (const std::int64_t step = std::abs(piece.inner_step); (length - 1) * step >= room) {
          if (step >= room || room % step != 0 || length % (room / step) != 0) return std::nullopt;
          length = room / step;
        }
        (stride < 0 ? lowest : highest)[piece.inner_axis] += (length - 1) * piece.inner_step;
        if (lowest[piece.inner_axis] < 0 || highest[piece.inner_axis] >= room) return std::nullopt;
      }
      result.shape_.insert(result.shape_.begin(), length);
      result.pieces_.insert(result.pieces_.begin(), piece);
      done *= length;
    }
  }
  return result;
}

Access Composition::refine(const Access& outer) const {
  Access access{{}, outer.offset};
  for (const Piece& piece : pieces_) access.strides.push_back(outer.strides[piece.outer_axis] * piece.outer_step);
  return access;
}

Access Composition::reach(const Access& inner) const {
  Access access{{}, std::inner_product(start_.begin(), start_.end(), inner.strides.begin(), inner.offset)};
  for (const Piece& piece : pieces_) {
    access.strides.push_back(piece.inner_step == 0 ? 0 : inner.strides[piece.inner_axis] * piece.inner_step);
  }
  return access;
}

std::optional<Access> Composition::coarsen(const Access& refined) const {
  Access access{Shape(outer_axes_), refined.offset};
  for (std::size_t i = 0; i < pieces_.size(); ++i) {
    if (pieces_[i].outer_step == 1) access.strides[pieces_[i].outer_axis] = refined.strides[i];
  }
  return refine(access) == refined ? std::optional(access) : std::nullopt;
}

}  // namespace tutti::ops
