#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/base/shape.h"

namespace tutti::ops {

// Where each index of some shape lies in a tensor's memory, counted in values. A stride may be 0 or negative.
struct Access {
  Shape strides;
  std::int64_t offset = 0;

  bool operator==(const Access&) const = default;
};

// A shape's axes, from the outermost in memory to the innermost.
using AxisOrder = std::vector<std::size_t>;

AxisOrder row_major_order(std::size_t axes);

// Without gaps, from offset 0. Axes of length 1 get the stride 0.
Access dense_access(const Shape& shape, const AxisOrder& order);
inline Access dense_access(const Shape& shape) { return dense_access(shape, row_major_order(shape.size())); }

// The order that suits these accesses best. The first that has a stride on both of two axes decides between them.
AxisOrder memory_order(const Shape& shape, std::span<const Access> accesses);

// Whether all of it lies in [0, count).
bool lies_within(const Shape& shape, const Access& access, std::int64_t count);

// Whether places repeat only along axes of stride 0. It may say no to an odd access that interleaves its axes.
bool is_free_of_overlap(const Shape& shape, const Access& access);

// How many different places an access without overlap reaches.
std::int64_t place_count(const Shape& shape, const Access& access);

// Puts the axes in this order, drops those of length 1, and joins neighbours where every access allows.
void coalesce(Shape& shape, const AxisOrder& order, std::span<Access* const> accesses);

// An access into a row-major tensor, with its axes split until each runs along a single axis of that tensor. That lets
// it reach through the tensor to whatever that was made from.
class Composition {
 public:
  // None if the access cuts across the tensor's axes. It must lie within the tensor.
  static std::optional<Composition> find(const Shape& shape, const Access& access, const Shape& tensor);

  [[nodiscard]] const Shape& shape() const { return shape_; }

  // These give accesses over shape(): for one over the first shape, and for one over the tensor's.
  [[nodiscard]] Access refine(const Access& outer) const;
  [[nodiscard]] Access reach(const Access& inner) const;

  // The reverse of refine(), if there is one.
  [[nodiscard]] std::optional<Access> coarsen(const Access& refined) const;

 private:
  struct Piece {
    std::size_t outer_axis;
    std::int64_t outer_step;
    std::size_t inner_axis;
    std::int64_t inner_step;
  };

  std::size_t outer_axes_ = 0;
  Shape shape_;
  std::vector<Piece> pieces_;  // for each axis of shape_
  Shape start_;                // in the tensor
};

}  // namespace tutti::ops
