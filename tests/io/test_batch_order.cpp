#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "io/samples/batch_order.h"
#include "runtime/math/random.h"

namespace tutti::test {
namespace {

std::vector<std::int64_t> rows_of_epoch(io::BatchOrder order, std::int64_t epoch) {
  std::vector<std::int64_t> rows;
  for (std::int64_t batch = 0; batch < order.batches_per_epoch(); ++batch) {
    for (order.rank = 0; order.rank < order.ranks; ++order.rank) {
      const Range share = order.local_batch(epoch * order.batches_per_epoch() + batch);
      REQUIRE(share.size() <= order.largest_local_batch());
      for (std::int64_t position = share.begin; position < share.end; ++position)
        rows.push_back(order.row_at(position));
    }
  }
  return rows;
}

TEST_CASE("an epoch visits each row once, in an order that ignores the batch size and the rank count") {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const auto draw = [&](std::uint64_t index, std::uint64_t most) {
      return static_cast<int>(1 + math::random64(seed, index) % most);
    };
    const io::BatchOrder order{draw(0, seed % 2 == 0 ? 20 : 1500), draw(1, 40), true, seed, 0, draw(2, 9)};
    const std::int64_t epoch = draw(3, 1000);
    std::vector<std::int64_t> rows = rows_of_epoch(order, epoch);
    CHECK(rows == rows_of_epoch({order.samples, 7, true, seed}, epoch));
    if (order.samples > 12) CHECK(rows != rows_of_epoch(order, epoch + 1));

    std::vector<std::int64_t> in_file_order(order.samples);
    std::iota(in_file_order.begin(), in_file_order.end(), 0);
    std::ranges::sort(rows);
    CHECK(rows == in_file_order);
    CHECK(rows_of_epoch({order.samples, order.batch_size, false, seed, 0, order.ranks}, epoch) == in_file_order);
  }
}

TEST_CASE("each pair of rows is equally likely to open an epoch") {
  constexpr std::int64_t kRows = 10;
  constexpr std::int64_t kEpochs = 9000;
  const io::BatchOrder order{kRows, 1, true, 0};
  std::vector<double> counts(kRows * kRows);
  for (std::int64_t epoch = 0; epoch < kEpochs; ++epoch) {
    ++counts[order.row_at(epoch * kRows) * kRows + order.row_at(epoch * kRows + 1)];
  }
  constexpr double kExpected = double{kEpochs} / (kRows * (kRows - 1));
  double chi_square = 0;
  for (const double count : counts) chi_square += count == 0 ? 0 : std::pow(count - kExpected, 2) / kExpected;
  CHECK(std::ranges::count(counts, 0) == kRows);
  CHECK(chi_square < 136);  // the 99.9th percentile at 89 degrees of freedom
}

}  // namespace
}  // namespace tutti::test
