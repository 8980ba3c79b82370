#pragma once

#include "runtime/cpu/matrix.h"
#include "runtime/cpu/threads.h"

// How a product is cut up for the threads and the caches.
namespace tutti::cpu {

// body(range) for the fewest ranges of at most `most` that cover [0, count), as equal as cuts at `grain` allow.
template <class Body>
void for_each_block(std::int64_t count, std::int64_t most, std::int64_t grain, Body body) {
  const std::int64_t parts = std::max<std::int64_t>(1, ceil_div(count, most));
  for (std::int64_t index = 0; index < parts; ++index) body(blocked_share_of(count, grain, index, parts));
}

// body(share, part), in parallel. Threads split the longer side of c, so that each reads only its own part of the
// larger factor.
template <class Body>
void for_each_share(const Product<float>& product, std::int64_t grain, Body body) {
  const bool by_columns = product.n >= product.m;
  parallel_ranges(by_columns ? product.n : product.m, grain, [&](Range range, int part) {
    body(by_columns ? product.columns(range) : product.rows(range), part);
  });
}

}  // namespace tutti::cpu
