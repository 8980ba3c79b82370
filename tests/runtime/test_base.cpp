#include <doctest/doctest.h>

#include <ostream>

#include "runtime/base/error.h"
#include "runtime/base/range.h"
#include "runtime/base/text.h"
#include "runtime/graph/tensor.h"

namespace tutti::test {
namespace {

TEST_SUITE_BEGIN("base");

TEST_CASE("shares follow each other, and the first ones take the remainder") {
  for (const std::int64_t count : {0, 1, 2, 7, 64, 1001}) {
    for (const std::int64_t parts : {1, 2, 3, 8}) {
      std::int64_t next = 0;
      for (std::int64_t index = 0; index < parts; ++index) {
        const Range share = share_of(count, index, parts);
        CHECK(share.begin == next);
        CHECK(share.size() == count / parts + (index < count % parts ? 1 : 0));
        next = share.end;
      }
      CHECK(next == count);
    }
  }
}

TEST_CASE("blocked shares cover the count and are cut at whole blocks") {
  constexpr std::int64_t kBlock = 16;
  for (const std::int64_t count : {0, 1, 16, 17, 1001}) {
    for (const std::int64_t parts : {1, 3, 8}) {
      std::int64_t next = 0;
      for (std::int64_t index = 0; index < parts; ++index) {
        const Range share = blocked_share_of(count, kBlock, index, parts);
        CHECK(share.begin == next);
        CHECK((share.end == count || share.end % kBlock == 0));
        CHECK(share.size() >= 0);
        CHECK(share.size() <= count / parts + kBlock);
        next = share.end;
      }
      CHECK(next == count);
    }
  }
}

TEST_CASE("ceil_div and round_up leave multiples alone") {
  CHECK(ceil_div(0, 4) == 0);
  CHECK(ceil_div(8, 4) == 2);
  CHECK(ceil_div(9, 4) == 3);
  CHECK(round_up(8, 4) == 8);
  CHECK(round_up(9, 4) == 12);
}

TEST_CASE("shapes are counted, cut and printed, and absurd ones are bad input") {
  CHECK(element_count({}) == 1);
  CHECK(element_count({2, 3, 5}) == 30);
  CHECK(to_string(concatenate({7}, axes_from({2, 3, 5}, 1))) == "[7, 3, 5]");
  CHECK_THROWS_AS(element_count({kMaxElements, 2}), InputError);
  CHECK_THROWS_AS(element_count({kMaxElements, kMaxElements}), InputError);
}

TEST_CASE("channels_last puts axis 1 innermost") {
  const TensorType type{{2, 2, 1, 3}, DType::f32, Layout::channels_last};
  Shape places(type.count());
  for (std::int64_t i = 0; i < type.count(); ++i) places[i] = type.memory_index(i);
  CHECK(to_string(places) == "[0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11]");
}

TEST_CASE("sizes and counts are printed for people") {
  CHECK(format_bytes(0) == "0 B");
  CHECK(format_bytes(1023) == "1023 B");
  CHECK(format_bytes(1024) == "1.0 KiB");
  CHECK(format_bytes(std::size_t{3} << 19U) == "1.5 MiB");
  CHECK(format_bytes(std::size_t{1} << 60U) == "1024.0 PiB");
  CHECK(format_count(0) == "0");
  CHECK(format_count(999) == "999");
  CHECK(format_count(1000) == "1,000");
  CHECK(format_count(123456789) == "123,456,789");
  CHECK(format_count(-123456) == "-123,456");
}

TEST_CASE("join separates items, even empty ones") {
  CHECK(join(Shape{}).empty());
  CHECK(join(Shape{1, 2}) == "1, 2");
  CHECK(join(std::vector<std::string>{"", "a"}, "/") == "/a");
}

TEST_CASE("nearest finds the word behind a typo") {
  const std::vector<std::string> keys{"kernel", "stride", "padding"};
  CHECK(nearest("strid", keys) == "stride");
  CHECK(nearest("paddding", keys) == "padding");
  CHECK(nearest("kenrel", keys) == "kernel");
  CHECK(nearest("kernel", {}).empty());
}

TEST_CASE("stable_hash gives FNV-1a's published values") {
  CHECK(stable_hash("") == 0xcbf29ce484222325U);
  CHECK(stable_hash("a") == 0xaf63dc4c8601ec8cU);
  CHECK(stable_hash("foobar") == 0x85944171f73967e8U);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
