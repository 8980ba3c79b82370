#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "tests/runtime/map_cases.h"

namespace tutti::test {
namespace {

using ops::Access;

Shape small_shape(Random& random) {
  Shape shape(random.between(0, 4));
  for (std::int64_t& length : shape) length = random.pick({1, 2, 2, 3, 4, 6});
  return shape;
}

// Its places may repeat, or be negative.
Access any_access(Random& random, const Shape& shape) {
  Access access{Shape(shape.size()), random.between(0, 40)};
  for (std::int64_t& stride : access.strides)
    stride = random.pick({0, 1, 1, 2, 3, 4, 6, 8, 12, 24}) * random.pick({1, 1, 1, -1});
  return access;
}

TEST_SUITE_BEGIN("access");

TEST_CASE("an access knows its bounds, its overlap and its number of places") {
  Random random(0);
  for (int round = 0; round < 3000; ++round) {
    const Shape shape = small_shape(random);
    const Access access = any_access(random, shape);
    const Shape places = places_of(shape, access);
    const std::set distinct(places.begin(), places.end());
    const std::int64_t end = *distinct.rbegin() + 1;
    REQUIRE(ops::lies_within(shape, access, end) == (*distinct.begin() >= 0));
    REQUIRE_FALSE(ops::lies_within(shape, access, end - 1));
    if (ops::is_free_of_overlap(shape, access)) REQUIRE(std::ssize(distinct) == ops::place_count(shape, access));
    REQUIRE(ops::is_free_of_overlap(shape, random_access(random, shape, true).access));
  }
  constexpr std::int64_t kHuge = std::int64_t{1} << 62;
  CHECK_FALSE(ops::lies_within({5}, {{kHuge}, 0}, 10));  // its last place wraps around to 0 in 64 bits
  CHECK_FALSE(ops::lies_within({5}, {{1, 1}, 0}, 10));
}

TEST_CASE("coalescing keeps which places go together, and leaves a dense access one axis") {
  Random random(1);
  const auto pairs_of = [](const Shape& shape, const Access& a, const Access& b) {
    std::multiset<std::pair<std::int64_t, std::int64_t>> pairs;
    std::ranges::transform(places_of(shape, a), places_of(shape, b), std::inserter(pairs, pairs.end()),
                           [](std::int64_t i, std::int64_t j) { return std::pair(i, j); });
    return pairs;
  };
  for (int round = 0; round < 1000; ++round) {
    Shape shape = small_shape(random);
    Access a = random_access(random, shape, true).access;
    Access b = random_access(random, shape, true).access;
    Shape whole = shape;
    Access dense = ops::dense_access(shape, random_order(random, shape.size()));
    const auto before = pairs_of(shape, a, b);
    ops::coalesce(shape, ops::memory_order(shape, std::array{a, b}), std::array{&a, &b});
    REQUIRE(pairs_of(shape, a, b) == before);
    ops::coalesce(whole, ops::memory_order(whole, std::array{dense}), std::array{&dense});
    REQUIRE(dense.strides == Shape(before.size() > 1 ? 1 : 0, 1));
  }
}

TEST_CASE("a composition reaches the places that two accesses in a row do") {
  Random random(2);
  int found = 0;
  int split = 0;
  for (int round = 0; round < 40000; ++round) {
    const Shape tensor = small_shape(random);
    Shape shape = small_shape(random);
    if (!shape.empty()) shape.back() *= random.pick({1, 2, 4});
    Access access = any_access(random, shape);
    access.offset = random.coin() ? 0 : access.offset;
    if (!ops::lies_within(shape, access, element_count(tensor))) continue;
    const std::optional<ops::Composition> composition = ops::Composition::find(shape, access, tensor);
    if (!composition) continue;
    INFO(fmt::format("{} by {}+{} in {}", to_string(shape), to_string(access.strides), access.offset,
                     to_string(tensor)));
    const Shape& fine = composition->shape();
    ++found;
    split += fine.size() > shape.size() ? 1 : 0;

    const Access inner = any_access(random, tensor);
    const Shape through = places_of(tensor, inner);
    Shape expected = places_of(shape, access);
    for (std::int64_t& place : expected) place = through[place];
    const Access reached = composition->reach(inner);
    REQUIRE(places_of(fine, reached) == expected);
    if (const std::optional<Access> coarse = composition->coarsen(reached))
      REQUIRE(places_of(shape, *coarse) == expected);

    const Access outer = any_access(random, shape);
    REQUIRE(places_of(fine, composition->refine(outer)) == places_of(shape, outer));
    REQUIRE(composition->coarsen(composition->refine(outer)).has_value());
  }
  CHECK(found > 1000);
  CHECK(split > 50);
}

TEST_CASE("transposes, slices and flattening always compose") {
  Random random(3);
  for (int round = 0; round < 1000; ++round) {
    const Shape tensor = small_shape(random);
    const Shape units = ops::dense_access(tensor).strides;
    Shape shape;
    Access access;
    for (const std::size_t axis : random_order(random, tensor.size())) {
      const std::int64_t first = random.between(0, tensor[axis] - 1);
      const std::int64_t step = random.pick({1, 2, -1});
      shape.push_back(random.between(1, step < 0 ? first + 1 : (tensor[axis] - first + step - 1) / step));
      access.strides.push_back(step * units[axis]);
      access.offset += first * units[axis];
    }
    REQUIRE(ops::Composition::find(shape, access, tensor).has_value());
    REQUIRE(ops::Composition::find({element_count(tensor)}, {{1}, 0}, tensor).has_value());
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
