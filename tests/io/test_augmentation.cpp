#include <doctest/doctest.h>

#include <numeric>
#include <set>
#include <vector>

#include "io/samples/augmentation.h"
#include "runtime/math/random.h"

namespace tutti::test {
namespace {

template <class T>
void check_against_plain_loops(const io::Augmentation& augmentation, io::Pixels size, std::uint64_t key) {
  constexpr T kBlank = 255;
  std::vector<T> source(2 * size[0] * size[1]);
  std::iota(source.begin(), source.end(), T{});
  const std::vector<T> blank(source.size(), kBlank);
  const auto change = io::ImageChange::random(augmentation, size, key);
  std::vector<T> expected;
  for (std::int64_t plane = 0; plane < 2; ++plane) {
    for (std::int64_t y = 0; y < change.size[0]; ++y) {
      for (std::int64_t x = 0; x < change.size[1]; ++x) {
        const std::int64_t row = change.corner[0] + (change.flipped[0] ? change.size[0] - 1 - y : y);
        const std::int64_t column = change.corner[1] + (change.flipped[1] ? change.size[1] - 1 - x : x);
        const bool inside = row >= 0 && row < size[0] && column >= 0 && column < size[1];
        const bool cut =
            y >= change.cut_begin[0] && y < change.cut_end[0] && x >= change.cut_begin[1] && x < change.cut_end[1];
        expected.push_back(inside && !cut ? source[(plane * size[0] + row) * size[1] + column] : kBlank);
      }
    }
  }
  std::vector<T> result(expected.size());
  change.apply({2, size, sizeof(T)}, reinterpret_cast<const std::byte*>(source.data()),
               reinterpret_cast<const std::byte*>(blank.data()), reinterpret_cast<std::byte*>(result.data()));
  CHECK(result == expected);
}

TEST_CASE("crops, flips and cutouts match plain loops") {
  for (std::uint64_t seed = 0; seed < 500; ++seed) {
    const auto below = [&](std::uint64_t index, std::int64_t limit) {
      return static_cast<std::int64_t>(math::random64(seed, index) % limit);
    };
    const io::Pixels size{1 + below(0, 9), 1 + below(1, 9)};
    const io::Augmentation augmentation{io::Pixels{1 + below(2, size[0]), 1 + below(3, size[1])},
                                        {below(4, 4), below(5, 4)},
                                        {true, true},
                                        {below(6, 5), below(7, 5)}};
    check_against_plain_loops<std::uint8_t>(augmentation, size, ~seed);
    check_against_plain_loops<float>(augmentation, size, ~seed);
    check_against_plain_loops<double>(augmentation, size, ~seed);
  }
}

TEST_CASE("a crop reaches every place in the padded image, and only the flips that were asked for occur") {
  std::set<std::array<std::int64_t, 3>> seen;
  for (std::uint64_t key = 0; key < 1000; ++key) {
    const auto change = io::ImageChange::random({io::Pixels{6, 4}, {1, 2}, {false, true}}, {6, 5}, math::mix64(key));
    CHECK(!change.flipped[0]);
    seen.insert({change.corner[0], change.corner[1], change.flipped[1] ? 1 : 0});
  }
  CHECK(seen.size() == 3 * 6 * 2);
  CHECK(*seen.begin() == std::array<std::int64_t, 3>{-1, -2, 0});
  CHECK(*seen.rbegin() == std::array<std::int64_t, 3>{1, 3, 1});
}

}  // namespace
}  // namespace tutti::test
