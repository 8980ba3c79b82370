#pragma once

#include <algorithm>

#include "runtime/base/range.h"
#include "runtime/graph/parameter_store.h"

namespace tutti {

// A run along a tensor's first axis, which is a run of its memory in either layout. Large tensors pass through the host
// in pieces, so that a table is never held twice.
struct Piece : StateTensor {
  Range rows;

  // In the whole tensor.
  [[nodiscard]] Range values() const {
    const std::int64_t row_length = type.count() / rows.size();
    return {rows.begin * row_length, rows.end * row_length};
  }
};

template <class Body>
void for_each_piece(const StateTensor& tensor, Body body) {
  constexpr std::int64_t kPieceValues = std::int64_t{1} << 18;
  const std::int64_t rows = tensor.type.shape[0];
  const std::int64_t step = ceil_div(kPieceValues, tensor.type.count() / rows);
  for (Piece piece{tensor, {}}; piece.rows.end < rows; piece.place.offset += piece.type.bytes()) {
    piece.rows = {piece.rows.end, std::min(piece.rows.end + step, rows)};
    piece.type.shape[0] = piece.rows.size();
    body(piece);
  }
}

}  // namespace tutti
