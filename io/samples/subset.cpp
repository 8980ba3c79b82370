#include "io/samples/subset.h"

#include "runtime/math/random.h"

namespace tutti::io {
namespace {

__extension__ using Wide = __int128;

// With `total` items cut into `stretches`, stretch i starts at i * total / stretches.
std::int64_t stretch_start(std::int64_t stretch, std::int64_t total, std::int64_t stretches) {
  return static_cast<std::int64_t>(Wide{stretch} * total / stretches);
}

std::int64_t stretch_of(std::int64_t item, std::int64_t total, std::int64_t stretches) {
  return static_cast<std::int64_t>((Wide{item + 1} * stretches - 1) / total);
}

}  // namespace

std::int64_t Subset::held_out_row(std::int64_t stretch) const {
  const std::int64_t start = stretch_start(stretch, rows, held_out);
  const auto length = static_cast<std::uint64_t>(stretch_start(stretch + 1, rows, held_out) - start);
  return start + static_cast<std::int64_t>(math::stream_key(seed, math::Stream::holdout, stretch) % length);
}

std::int64_t Subset::row_of(std::int64_t sample) const {
  if (held_out == 0) return sample;
  if (is_held_out) return held_out_row(sample);
  const std::int64_t stretch = stretch_of(sample, samples(), held_out);
  return sample + stretch + (sample + stretch >= held_out_row(stretch) ? 1 : 0);
}

std::int64_t Subset::samples_before(std::int64_t row) const {
  if (held_out == 0) return row;
  if (row == rows) return samples();
  const std::int64_t stretch = stretch_of(row, rows, held_out);
  const std::int64_t held = stretch + (held_out_row(stretch) < row ? 1 : 0);
  return is_held_out ? held : row - held;
}

}  // namespace tutti::io
