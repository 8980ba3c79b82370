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
  std::vector<T> source(2 * size[0] * size[1] * size[2]);
  std::iota(source.begin(), source.end(), T{});
  const std::vector<T> blank(source.size(), kBlank);
  const auto change = io::ImageChange::random(augmentation, size, key);
  const std::int64_t pixels = change.size[0] * change.size[1] * change.size[2];
  std::vector<T> expected;
  for (std::int64_t i = 0; i < 2 * pixels; ++i) {
    const io::Pixels place{i % pixels / change.size[2] / change.size[1], i / change.size[2] % change.size[1],
                           i % change.size[2]};
    io::Pixels from{};
    bool inside = true;
    bool cut = true;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const std::size_t own = change.source_axis[axis];
      from[own] = change.corner[own] + (change.flipped[own] ? change.size[own] - 1 - place[axis] : place[axis]);
      if (change.wraps[own]) from[own] %= size[own];
      inside &= from[own] >= 0 && from[own] < size[own];
      cut &= place[axis] >= change.cut_begin[axis] && place[axis] < change.cut_end[axis];
    }
    const std::int64_t index = ((i / pixels * size[0] + from[0]) * size[1] + from[1]) * size[2] + from[2];
    expected.push_back(inside && !cut ? source[index] : kBlank);
  }
  std::vector<T> result(expected.size());
  change.apply({2, size, sizeof(T)}, reinterpret_cast<const std::byte*>(source.data()),
               reinterpret_cast<const std::byte*>(blank.data()), reinterpret_cast<std::byte*>(result.data()));
  CHECK(result == expected);
}

TEST_CASE("rolls, crops, flips, turns and cutouts match plain loops") {
  for (std::uint64_t seed = 0; seed < 500; ++seed) {
    std::uint64_t draws = 0;
    const auto below = [&](std::int64_t limit) {
      return static_cast<std::int64_t>(math::random64(seed, draws++) % limit);
    };
    io::Augmentation augmentation;
    io::Pixels size{};
    io::Pixels crop{};
    const std::int64_t turned = 1 + below(3);
    for (std::size_t axis = 0; axis < 3; ++axis) {
      augmentation.turns[axis] = below(2) == 1;
      augmentation.rolls[axis] = below(3) == 0;
      augmentation.padding[axis] = below(4);
      crop[axis] = augmentation.turns[axis] ? turned : 1 + below(3);
      size[axis] = crop[axis] + below(3);
    }
    augmentation.crop_size = crop;
    augmentation.flips = {true, true, true};
    augmentation.cutout = {below(4), below(4), below(4)};
    check_against_plain_loops<std::uint8_t>(augmentation, size, ~seed);
    check_against_plain_loops<float>(augmentation, size, ~seed);
    check_against_plain_loops<double>(augmentation, size, ~seed);
  }
}

TEST_CASE("a crop reaches every place in the padded image, and only the flips that were asked for occur") {
  io::Augmentation augmentation;
  augmentation.crop_size = {1, 6, 4};
  augmentation.padding = {0, 1, 2};
  augmentation.flips = {false, false, true};
  std::set<std::array<std::int64_t, 3>> seen;
  for (std::uint64_t key = 0; key < 1000; ++key) {
    const auto change = io::ImageChange::random(augmentation, {1, 6, 5}, math::mix64(key));
    CHECK(!change.flipped[1]);
    seen.insert({change.corner[1], change.corner[2], change.flipped[2] ? 1 : 0});
  }
  CHECK(seen.size() == 3 * 6 * 2);
  CHECK(*seen.begin() == std::array<std::int64_t, 3>{-1, -2, 0});
  CHECK(*seen.rbegin() == std::array<std::int64_t, 3>{1, 3, 1});
}

}  // namespace
}  // namespace tutti::test
