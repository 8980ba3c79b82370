#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "runtime/base/shape.h"

// NumPy's basic indexing, as text: ":, 0:3", "..., -1", "::-1".
namespace tutti::io {

struct Slice {
  enum class Kind : std::uint8_t { range, index, ellipsis };

  Kind kind = Kind::range;
  std::optional<std::int64_t> start = std::nullopt;  // or the index
  std::optional<std::int64_t> stop = std::nullopt;
  std::int64_t step = 1;
};

// What a slice takes from one axis.
struct AxisPick {
  std::int64_t first = 0;
  std::int64_t count = 1;
  std::int64_t step = 1;
  bool dropped = false;
};

// Both reject with a complaint that lacks its subject: "has a step of 0".
std::vector<Slice> parse_slices(std::string_view text);

// One for each axis, none of them empty.
std::vector<AxisPick> apply_slices(const std::vector<Slice>& slices, const Shape& shape);

}  // namespace tutti::io
