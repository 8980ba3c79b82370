#include "runtime/cpu/product_blocks.h"

#include <limits>

#include "runtime/cpu/epilogue.h"

namespace tutti::cpu {
namespace {

constexpr std::int64_t kShareGrain = 16;                            // a cache line
constexpr std::int64_t kMostPartialValues = std::int64_t{1} << 15;  // of a share that has only some of the terms

// In the time of a multiplication: fetching and packing a value, and a meeting of the threads.
constexpr double kFetchCost = 24;
constexpr double kMeetingCost = 1e5;

std::int64_t largest_share(std::int64_t count, std::int64_t parts) {
  return blocked_share_of(count, kShareGrain, 0, parts).size();
}

double cost_of(const ProductGrid& grid, std::int64_t m, std::int64_t n, std::int64_t k) {
  const auto rows = static_cast<double>(largest_share(m, grid.rows));
  const auto columns = static_cast<double>(largest_share(n, grid.columns));
  const double cost =
      static_cast<double>(largest_share(k, grid.terms)) * (rows * columns + kFetchCost * (rows + columns));
  if (grid.terms == 1) return cost + (grid.rows * grid.columns > 1 ? kMeetingCost : 0);
  if (rows * columns > kMostPartialValues) return std::numeric_limits<double>::infinity();
  return cost + 2 * kFetchCost * rows * columns + 2 * kMeetingCost;
}

// `partials` holds a matrix like c for each range of terms.
void add_partials(const Product<float>& p, const float* partials, std::int64_t count, Range rows) {
  vectorized([=](auto) {
    for (std::int64_t i = rows.begin; i < rows.end; ++i) {
      float* c = p.c + i * p.c_row_stride;
      if (!p.accumulate) std::fill_n(c, p.n, 0.0F);
      for (std::int64_t part = 0; part < count; ++part) {
        for_lanes(0, p.n, [=, row = partials + (part * p.m + i) * p.n](std::int64_t j) { c[j] += row[j]; });
      }
    }
  });
}

}  // namespace

ProductGrid choose_grid(std::int64_t m, std::int64_t n, std::int64_t k, std::int64_t threads) {
  const auto at_most = [](std::int64_t parts, std::int64_t count) {
    return std::clamp<std::int64_t>(ceil_div(count, kShareGrain), 1, parts);
  };
  ProductGrid best;
  double least = cost_of(best, m, n, k);
  for (std::int64_t terms = 1; terms <= at_most(threads, k); terms *= 2) {
    const std::int64_t each = threads / terms;
    // Only the most rows that go with each count of columns.
    for (std::int64_t fewest_rows = 1; fewest_rows <= each; fewest_rows = each / (each / fewest_rows) + 1) {
      const std::int64_t columns = each / fewest_rows;
      const ProductGrid grid{at_most(each / columns, m), at_most(columns, n), terms};
      if (const double cost = cost_of(grid, m, n, k); cost < least) {
        least = cost;
        best = grid;
      }
    }
  }
  return best;
}

std::size_t SerialMultiplier::workspace_bytes() const {
  return thread_count() * (scratch_bytes + kMostPartialValues * sizeof(float));
}

void SerialMultiplier::multiply_in_parallel(const Product<float>& product, std::byte* workspace) const {
  const ProductGrid grid = choose_grid(product.m, product.n, product.k, thread_count());
  auto* partials = reinterpret_cast<float*>(workspace + thread_count() * scratch_bytes);
  const auto part_of = [](std::int64_t count, std::int64_t parts) {
    return double(largest_share(count, parts)) / double(count);
  };
  const double largest =
      part_of(product.m, grid.rows) * part_of(product.n, grid.columns) * part_of(product.k, grid.terms);
  parallel_parts(static_cast<int>(grid.rows * grid.columns * grid.terms), largest, [&](int part) {
    Product<float> share = product;
    if (grid.terms > 1) {
      const std::int64_t index = part / (grid.rows * grid.columns);
      const Product<float> some = product.terms(blocked_share_of(product.k, kShareGrain, index, grid.terms));
      share = {some.m, some.n, some.k, some.a, some.b, partials + index * some.m * some.n, some.n, false};
    }
    multiply(share.rows(blocked_share_of(share.m, kShareGrain, part / grid.columns % grid.rows, grid.rows))
                 .columns(blocked_share_of(share.n, kShareGrain, part % grid.columns, grid.columns)),
             workspace + part * scratch_bytes);
  });
  if (grid.terms == 1) return;
  parallel_ranges(product.m, rows_per_thread(product.n * grid.terms),
                  [&](Range rows, int /*part*/) { add_partials(product, partials, grid.terms, rows); });
  apply_bias_and_relu(product.c, product.m, product.n, product.c_row_stride, product.bias, product.relu);
}

}  // namespace tutti::cpu
