#pragma once

#include <array>
#include <cstdint>

#include "runtime/base/range.h"
#include "runtime/base/shape.h"

namespace tutti::io {

inline constexpr std::size_t kMostPatchAxes = 4;

// On a sample's last axes. The axes that a patch lacks come first, and have a length of 1.
using PatchPoint = std::array<std::int64_t, kMostPatchAxes>;

// The last `axes` extents of a shape.
PatchPoint last_extents(const Shape& shape, std::size_t axes);

struct Patch {
  PatchPoint corner{};
  PatchPoint size{1, 1, 1, 1};
  std::array<Range, kMostPatchAxes> owned{
      {{0, 1}, {0, 1}, {0, 1}, {0, 1}}};  // from the corner; other tiles own the rest

  static Patch at(PatchPoint corner, PatchPoint size);

  // Calls visit(range) for the values that it does not own, among `values` that are such patches end to end.
  template <class Visit>
  void for_each_foreign_run(std::int64_t values, Visit visit) const {
    constexpr std::size_t kLast = kMostPatchAxes - 1;
    if (std::ranges::equal(owned, size, {}, &Range::size)) return;
    for (std::int64_t first = 0; first < values; first += size[kLast]) {
      bool is_owned = true;
      std::int64_t line = first / size[kLast];
      for (std::size_t axis = kLast; axis-- > 0; line /= size[axis]) {
        is_owned = is_owned && line % size[axis] >= owned[axis].begin && line % size[axis] < owned[axis].end;
      }
      visit(Range{first, first + (is_owned ? owned[kLast].begin : size[kLast])});
      if (is_owned) visit(Range{first + owned[kLast].end, first + size[kLast]});
    }
  }
};

// The fewest patches that cover a sample and overlap by at least some share of their size, evenly spread. Where two
// overlap, each owns the nearer half.
class Tiles {
 public:
  Tiles(PatchPoint extent, PatchPoint size, double overlap = 0);

  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] PatchPoint along() const { return along_; }
  [[nodiscard]] Patch operator[](std::int64_t tile) const;

 private:
  PatchPoint extent_;
  PatchPoint size_;
  PatchPoint along_{};
  std::int64_t count_ = 1;
};

}  // namespace tutti::io
