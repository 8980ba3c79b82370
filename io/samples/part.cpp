#include "io/samples/part.h"

#include <fmt/core.h>

namespace tutti::io {

Shape Part::sample_shape(std::int64_t length) const {
  Shape shape;
  for (std::size_t each = 0; each + (array.ends_in_letters ? 1 : 0) < array.shape.size(); ++each) {
    if (!counts_frames(each)) shape.push_back(array.shape[each]);
  }
  if (array.is_ragged()) shape.push_back(length);
  return concatenate(std::move(shape), array.inner_shape);
}

std::int64_t Part::row_bytes() const {
  std::int64_t bytes = array.record.bytes;
  for (std::size_t each = 0; each < array.shape.size(); ++each) bytes *= counts_frames(each) ? 1 : array.shape[each];
  return bytes;
}

std::vector<std::string> Part::sample_dimensions() const {
  std::vector<std::string> names;
  for (std::size_t each = 0; each < array.dimensions.size(); ++each) {
    if (!counts_frames(each)) names.push_back(array.dimensions[each]);
  }
  return names;
}

std::int64_t Part::chunk_rows() const {
  if (!axis) return 1;
  if (!array.chunk.empty()) return array.chunk[*axis];
  // Behind another axis, a sample is scattered all over the dataset, and each piece is a read of its own.
  constexpr std::int64_t kSmallestRead = 1024;
  std::int64_t piece = array.record.bytes;
  for (std::size_t each = *axis + 1; each < array.shape.size(); ++each) piece *= array.shape[each];
  return piece == row_bytes() || piece == 0 ? 1 : ceil_div(kSmallestRead, piece);
}

Shape Part::piece_shape() const {
  constexpr std::int64_t kSlabBytes = 16 << 10;
  Shape piece = array.shape;
  std::int64_t records = kSlabBytes / array.record.bytes;
  for (std::size_t each = piece.size(); each-- > 0;) {
    const bool spells = array.ends_in_letters && each + 1 == piece.size();
    if (!spells) piece[each] = std::min(piece[each], array.chunk.empty() ? records : array.chunk[each]);
    piece[each] = std::max<std::int64_t>(piece[each], 1);
    records /= piece[each];
  }
  // netCDF gives each step of an unlimited dimension a chunk, however small. Those are kept many to a piece.
  const std::optional<std::size_t> time = time_axis();
  bool has_whole_frames = !array.chunk.empty();
  for (std::size_t each = 0; each < piece.size(); ++each) {
    has_whole_frames = has_whole_frames && (counts_frames(each) || piece[each] == array.shape[each]);
  }
  if (time && has_whole_frames && records > 1) {
    piece[*time] = std::clamp<std::int64_t>(array.shape[*time], 1, piece[*time] * records);
  }
  return piece;
}

std::int64_t Part::piece_frames() const {
  if (!axis) return 1;
  const Shape piece = piece_shape();
  return step_axis && piece[*axis] == 1 ? piece[*step_axis] : piece[*axis] * steps();
}

std::string Part::label(std::int64_t frame) const {
  if (step_axis) return fmt::format("{}, row {}, step {}", array.label(), frame / steps(), frame % steps());
  return axis ? fmt::format("{}, row {}", array.label(), frame) : array.label();
}

}  // namespace tutti::io
