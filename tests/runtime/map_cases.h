#pragma once

#include <string>

#include "runtime/ops/map.h"
#include "tests/support/values.h"

// Random accesses, and plain loops over them.
namespace tutti::test {

// Both ends are included.
Values whole_numbers(Random& random, std::int64_t count, std::int64_t low, std::int64_t high);

// As a tensor of this dtype would hold a Map's results.
Values as_stored(Values values, DType dtype);

double identity_of(math::Combine combine);
double joined(math::Combine combine, double a, double b);

ops::AxisOrder random_order(Random& random, std::size_t axes);

// An access without overlap, and the size of a tensor that holds it.
struct Placed {
  ops::Access access;
  std::int64_t count;
};

// Half are dense. The others have their axes in any order, backwards, or with gaps. Either may have strides of 0.
Placed random_access(Random& random, const Shape& shape, bool may_broadcast);

// For each index of the shape, in row-major order.
Shape places_of(const Shape& shape, const ops::Access& access);

// Writes a Map's results into y, or adds them to it. It works in doubles.
Values apply_map(const ops::Map& map, const std::vector<Values>& inputs, Values y, bool accumulate = false);

std::string text_of(ops::Map map);

}  // namespace tutti::test
