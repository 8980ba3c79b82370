#include <doctest/doctest.h>

#include <limits>

#include "runtime/math/divisor.h"
#include "runtime/ops/sweep.h"
#include "tests/support/values.h"

namespace tutti::test {
namespace {

TEST_SUITE_BEGIN("indexing");

TEST_CASE("a divisor is exact for every size of operand") {
  constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
  Random random(0);
  int wrong = 0;
  for (int bits = 1; bits < 62; ++bits) {
    const std::int64_t power = std::int64_t{1} << bits;
    for (const std::int64_t value : {power - 1, power, power + 1, random.between(1, power)}) {
      const math::Divisor divisor(value);
      const std::int64_t multiple = kLargest / value * value;
      for (const std::int64_t n : Shape{0, value - 1, value, multiple - 1, multiple, random.between(1, kLargest)}) {
        const math::Division division = divisor.divide(n);
        wrong += division.quotient == n / value && division.remainder == n % value ? 0 : 1;
      }
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("a sweep reaches pixels beyond 32 bits from both sides") {
  const Shape input{1, 1, 200000, 200000};
  const ops::Window window{{2, 2}, {2, 2}, {0, 0}, {1, 1}};
  const ops::Sweep sweep(window, input, window.output_shape(input, 1));
  const std::int64_t last_input = sweep.input_pixels() - 1;
  const std::int64_t last_output = sweep.output_pixels() - 1;
  CHECK(sweep.source(sweep.output_position(last_output), sweep.tap_position(3)) == last_input);
  std::vector<Shape> readers;
  sweep.for_each_reader(sweep.input_position(last_input), [&](std::int64_t tap, std::int64_t pixel) {
    readers.push_back({tap, pixel});
  });
  CHECK(readers == std::vector<Shape>{{3, last_output}});
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
