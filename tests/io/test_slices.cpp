#include <doctest/doctest.h>

#include <algorithm>

#include "io/files/file_list.h"
#include "io/samples/slices.h"
#include "runtime/base/error.h"

namespace tutti::test {
namespace {

// The indices taken from each axis.
std::vector<Shape> taken(std::string_view text, const Shape& shape) {
  std::vector<Shape> axes;
  for (const io::AxisPick& pick : io::apply_slices(io::parse_slices(text), shape)) {
    Shape& indices = axes.emplace_back();
    for (std::int64_t i = 0; i < pick.count; ++i) indices.push_back(pick.first + i * pick.step);
  }
  return axes;
}

TEST_CASE("slices take what NumPy's take") {
  const std::vector<std::pair<std::string_view, Shape>> of_five{{":", {0, 1, 2, 3, 4}},
                                                                {"-1", {4}},
                                                                {"1:3", {1, 2}},
                                                                {"-5:-1:2", {0, 2}},
                                                                {"3:99", {3, 4}},
                                                                {"-99:2", {0, 1}},
                                                                {"::-2", {4, 2, 0}},
                                                                {"99:2:-1", {4, 3}},
                                                                {"1:-99:-1", {1, 0}},
                                                                {" [ 1 : 2 ] ", {1}},
                                                                {"::9223372036854775807", {0}},
                                                                {"::-9223372036854775808", {4}}};
  for (const auto& [text, indices] : of_five) CHECK(taken(text, {5}) == std::vector<Shape>{indices});
  CHECK(taken("..., 1", {2, 1, 3}) == std::vector<Shape>{{0, 1}, {0}, {1}});
  CHECK(taken("1,", {2, 2}) == std::vector<Shape>{{1}, {0, 1}});
}

TEST_CASE("bad slices are refused") {
  for (const char* text : {"", ",", "5", "-6", "2:2", "3:1", "::0", "1:2:3:4", "a", "1.5", "1 2", "..., ...", "0, 0",
                           "99999999999999999999"}) {
    CAPTURE(text);
    CHECK_THROWS_AS(taken(text, {5}), InputError);
  }
}

TEST_CASE("names sort as people count") {
  const std::vector<std::string> names{"a", "a-2", "a01", "a1", "a2b9", "a2b10", "a9", "a010", "a100000000000000000000",
                                       "ab"};
  for (std::size_t i = 0; i < names.size(); ++i) {
    for (std::size_t j = 0; j < names.size(); ++j) CHECK(io::naturally_before(names[i], names[j]) == (i < j));
  }
}

}  // namespace
}  // namespace tutti::test
