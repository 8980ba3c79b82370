#pragma once

#include <optional>
#include <string>

#include "io/formats/arrays/stored_array.h"
#include "runtime/base/range.h"

namespace tutti::io {

// The frames that one dataset gives. A frame is a stored sample, or one time step of a trajectory.
struct Part {
  StoredArray array;
  std::optional<std::size_t> axis;  // the one that counts rows; without it, the dataset is one frame
  Range rows{0, 1};
  std::optional<std::size_t> step_axis = std::nullopt;  // if each row is a trajectory

  // Frames count from the dataset's start: by row, then by step.
  [[nodiscard]] std::int64_t steps() const { return step_axis ? array.shape[*step_axis] : 1; }
  [[nodiscard]] Range frames() const { return {rows.begin * steps(), rows.end * steps()}; }
  [[nodiscard]] bool counts_frames(std::size_t place) const { return place == axis || place == step_axis; }
  [[nodiscard]] std::optional<std::size_t> time_axis() const { return step_axis ? step_axis : axis; }

  // Of a frame. `length` is that of a ragged row.
  [[nodiscard]] Shape sample_shape(std::int64_t length = 1) const;
  [[nodiscard]] std::int64_t row_bytes() const;
  // The names of a frame's axes, if they have any.
  [[nodiscard]] std::vector<std::string> sample_dimensions() const;

  // Rows that cost little more to read together than one of them does.
  [[nodiscard]] std::int64_t chunk_rows() const;

  // The pieces in which regions of it are read and kept: its chunks, or slabs that are worth a read.
  [[nodiscard]] Shape piece_shape() const;
  // From the first frame of a piece to its last.
  [[nodiscard]] std::int64_t piece_frames() const;

  // "'train.h5', dataset 'images', row 7"
  [[nodiscard]] std::string label(std::int64_t frame) const;
};

}  // namespace tutti::io
