#pragma once

#include <cstdint>
#include <memory>

#include "io/samples/source.h"

namespace tutti::io {

// The rows that make up a split: all, those held out for validation, or the rest. Unless they are listed, the rows are
// cut into as many equal stretches as are held out, and each gives one at random, so that sorted data gives each class
// its due.
struct Subset {
  std::int64_t rows = 1;
  std::int64_t held_out = 0;  // below `rows`
  bool is_held_out = false;
  std::uint64_t seed = 0;
  std::shared_ptr<const RowList> listed = nullptr;

  [[nodiscard]] std::int64_t samples() const {
    return listed ? listed->size() : (is_held_out ? held_out : rows - held_out);
  }

  // Ascends with the sample.
  [[nodiscard]] std::int64_t row_of(std::int64_t sample) const;
  [[nodiscard]] std::int64_t samples_before(std::int64_t row) const;

  // Only these of its samples.
  [[nodiscard]] Subset within(Range samples) const;

 private:
  [[nodiscard]] std::int64_t held_out_row(std::int64_t stretch) const;
};

// One side of a validation fraction, which shares no group and no stored value with the other: whole groups or
// trajectories, or the end of a series, or else single samples.
Subset side_of_fraction(const Source& source, double fraction, std::uint64_t seed, bool is_held_out);

}  // namespace tutti::io
