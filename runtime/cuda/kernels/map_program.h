#pragma once

#include <vector>

#include "runtime/device/kernel_table.h"
#include "runtime/math/divisor.h"
#include "runtime/ops/map.h"

namespace tutti::cuda {

// A Map's expression as steps over a few registers. Its indices are counted as output * terms + term.
struct MapProgram {
  struct Axis {
    math::Divisor length;
    std::int64_t stride;
  };

  // An access, with its own run of `axes`, innermost first. Most have one, and so need no division.
  struct Walk {
    std::int64_t offset = 0;
    std::int16_t first_axis = 0, last_axis = 0;
  };

  struct Step {
    math::Function function;
    DType dtype;           // of an input
    std::uint8_t operand;  // of the node, for an input
    std::uint8_t result, a, b, c;
    double number;  // of a constant
    Walk walk;      // of an input or a position
  };

  std::int64_t outputs, terms;
  int registers = 0;
  std::vector<Axis> axes;
  std::vector<Step> steps;
  Walk output;  // over the outputs alone

  MapProgram(const ops::Map& map, const NodeTypes& types);

 private:
  Walk add_walk(Shape shape, ops::Access access, const ops::AxisOrder& order);
};

}  // namespace tutti::cuda
