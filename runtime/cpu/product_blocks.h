#pragma once

#include <cstddef>

#include "runtime/cpu/matrix.h"

// How a product is cut up for the threads and the caches.
namespace tutti::cpu {

// body(range) for the fewest ranges of at most `most` that cover [0, count), as equal as cuts at `grain` allow.
template <class Body>
void for_each_block(std::int64_t count, std::int64_t most, std::int64_t grain, Body body) {
  const std::int64_t parts = std::max<std::int64_t>(1, ceil_div(count, most));
  for (std::int64_t index = 0; index < parts; ++index) body(blocked_share_of(count, grain, index, parts));
}

// How many ways a product's m, n and k are cut.
struct ProductGrid {
  std::int64_t rows = 1, columns = 1, terms = 1;

  bool operator==(const ProductGrid&) const = default;
};

// The grid of at most `threads` shares whose largest is done soonest.
ProductGrid choose_grid(std::int64_t m, std::int64_t n, std::int64_t k, std::int64_t threads);

// Multiplies on the calling thread, with `scratch_bytes` of its own.
struct SerialMultiplier {
  void (*multiply)(const Product<float>& share, std::byte* scratch);
  std::size_t scratch_bytes;

  [[nodiscard]] std::size_t workspace_bytes() const;
  void multiply_in_parallel(const Product<float>& product, std::byte* workspace) const;
};

}  // namespace tutti::cpu
