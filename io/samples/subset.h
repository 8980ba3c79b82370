#pragma once

#include <cstdint>

namespace tutti::io {

// The rows that make up a split: all, those held out for validation, or the rest. The rows are cut into as many equal
// stretches as are held out, and each gives one at random, so that sorted data gives each class its due.
struct Subset {
  std::int64_t rows = 1;
  std::int64_t held_out = 0;  // below `rows`
  bool is_held_out = false;
  std::uint64_t seed = 0;

  [[nodiscard]] std::int64_t samples() const { return is_held_out ? held_out : rows - held_out; }

  // Ascends with the sample.
  [[nodiscard]] std::int64_t row_of(std::int64_t sample) const;
  [[nodiscard]] std::int64_t samples_before(std::int64_t row) const;

 private:
  [[nodiscard]] std::int64_t held_out_row(std::int64_t stretch) const;
};

}  // namespace tutti::io
