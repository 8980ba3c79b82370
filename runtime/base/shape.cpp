#include "runtime/base/shape.h"

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti {

std::int64_t element_count(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) {
    if (__builtin_mul_overflow(count, extent, &count) || count > kMaxElements) {
      reject("a tensor of shape {} cannot fit in any memory; use smaller sizes", to_string(shape));
    }
  }
  return count;
}

Shape axes_from(const Shape& shape, std::size_t first) {
  return {shape.begin() + static_cast<std::ptrdiff_t>(first), shape.end()};
}

Shape concatenate(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", join(shape)); }

}  // namespace tutti
