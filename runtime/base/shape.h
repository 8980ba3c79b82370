#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tutti {

using Shape = std::vector<std::int64_t>;

// Far above any memory, and low enough that byte counts and their sums cannot overflow.
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 46;

// Rejects a shape with more than kMaxElements values.
std::int64_t element_count(const Shape& shape);

// The axes from `first` on.
Shape axes_from(const Shape& shape, std::size_t first);

Shape concatenate(Shape front, const Shape& back);

std::string to_string(const Shape& shape);

}  // namespace tutti
