#include "io/formats/arrays/stored_array.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {

std::string StoredArray::label() const { return fmt::format("'{}', dataset '{}'", file, name); }

void check_shape(const StoredArray& array) {
  if (array.shape.size() + array.inner_shape.size() > kMostAxes) {
    reject("{} has over {} axes", array.label(), kMostAxes);
  }
  double count = 1;
  for (const std::int64_t length : array.shape) count *= static_cast<double>(std::max<std::uint64_t>(length, 1));
  if (count > static_cast<double>(kMaxElements)) reject("{} has more than 2^46 values", array.label());
}

void check_chunk(const StoredArray& array, std::int64_t record_bytes) {
  auto bytes = static_cast<double>(record_bytes);
  for (const std::int64_t extent : array.chunk) bytes *= static_cast<double>(std::max<std::int64_t>(extent, 0));
  if (bytes < 1 || bytes > static_cast<double>(kLargestChunkBytes)) {
    reject("{} has chunks of shape {}, but a chunk may take at most {}. Store it in smaller chunks{}", array.label(),
           to_string(array.chunk), format_bytes(kLargestChunkBytes),
           array.access == StoredArray::Access::zarr ? "" : ", as h5repack does");
  }
}

void spell_last_axis(StoredArray& array, bool holds_one_sample) {
  array.ends_in_letters = array.shape.size() > (holds_one_sample ? 0 : 1);
  if (!array.ends_in_letters) return;
  array.record.scalar.bytes = array.shape.back();
  if (!array.dimensions.empty()) array.dimensions.pop_back();
}

}  // namespace tutti::io
