#include "tests/runtime/map_cases.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/math/half.h"

namespace tutti::test {

using math::Combine;

Values whole_numbers(Random& random, std::int64_t count, std::int64_t low, std::int64_t high) {
  Values values(count);
  for (double& value : values) value = static_cast<double>(random.between(low, high));
  return values;
}

Values as_stored(Values values, DType dtype) {
  for (double& value : values) {
    if (dtype == DType::u8) {
      value = value == 0 ? 0 : 1;
    } else if (dtype == DType::i32) {
      value = std::isnan(value) ? -0x1p31 : std::clamp(std::trunc(value), -0x1p31, 0x1p31 - 1);
    } else {
      value = math::with_stored_float_type(dtype,
                                           [&]<class T>(T) -> double { return T(static_cast<math::Wide<T>>(value)); });
    }
  }
  return values;
}

double identity_of(Combine combine) {
  return combine == Combine::sum ? 0 : (combine == Combine::max ? -1 : 1) * std::numeric_limits<double>::infinity();
}

double joined(Combine combine, double a, double b) {
  if (combine == Combine::sum || std::isnan(a) || std::isnan(b)) return a + b;
  return combine == Combine::max ? std::max(a, b) : std::min(a, b);
}

ops::AxisOrder random_order(Random& random, std::size_t axes) {
  ops::AxisOrder order = ops::row_major_order(axes);
  for (std::int64_t i = 1; i < std::ssize(order); ++i) std::swap(order[i], order[random.between(0, i)]);
  return order;
}

Placed random_access(Random& random, const Shape& shape, bool may_broadcast) {
  const bool is_odd = random.coin();
  const bool broadcasts = may_broadcast && random.coin();
  const auto gap = [&] { return is_odd ? random.pick({0, 0, 3}) : 0; };
  ops::AxisOrder order = is_odd ? random_order(random, shape.size()) : ops::row_major_order(shape.size());
  std::ranges::reverse(order);
  const std::int64_t before = gap();
  ops::Access access{Shape(shape.size()), before};
  std::int64_t span = 1;
  for (const std::size_t axis : order) {
    if (broadcasts && random.coin()) continue;
    const std::int64_t stride = span + gap();
    const bool is_backwards = is_odd && random.between(0, 3) == 0;
    access.strides[axis] = is_backwards ? -stride : stride;
    if (is_backwards) access.offset += stride * (shape[axis] - 1);
    span += stride * (shape[axis] - 1);
  }
  return {access, before + span + gap()};
}

Shape places_of(const Shape& shape, const ops::Access& access) {
  Shape places{access.offset};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Shape finer;
    for (const std::int64_t place : places) {
      for (std::int64_t i = 0; i < shape[axis]; ++i) finer.push_back(place + i * access.strides[axis]);
    }
    places = std::move(finer);
  }
  return places;
}

Values apply_map(const ops::Map& map, const std::vector<Values>& inputs, Values y, bool accumulate) {
  const Shape outputs = places_of(map.shape, map.output);
  std::vector<Values> values;
  for (const ops::Instruction& step : map.expression) {
    Values own(outputs.size(), step.number);
    if (step.function == math::Function::input) {
      std::ranges::transform(places_of(map.shape, map.inputs[step.index()]), own.begin(),
                             [&](std::int64_t place) { return inputs[step.index()].at(place); });
    } else if (step.function == math::Function::position) {
      std::ranges::transform(places_of(map.shape, map.positions[step.index()]), own.begin(),
                             [](std::int64_t place) { return static_cast<double>(place); });
    } else if (step.function != math::Function::constant) {
      const auto [a, b, c] = step.operands;
      for (std::size_t i = 0; i < own.size(); ++i)
        own[i] = math::evaluate(step.function, values[a][i], values[b][i], values[c][i]);
    }
    values.push_back(std::move(own));
  }
  for (const std::int64_t place : outputs) y.at(place) = accumulate ? y.at(place) : identity_of(map.combine);
  for (std::size_t i = 0; i < outputs.size(); ++i) y[outputs[i]] = joined(map.combine, y[outputs[i]], values.back()[i]);
  return y;
}

std::string text_of(ops::Map map) {
  std::string text = fmt::format("{} over {}, {}, rest {}, in doubles {}, accesses", ops::formula_of(map.expression),
                                 to_string(map.shape), math::kCombineNames.at(static_cast<int>(map.combine)),
                                 static_cast<int>(map.rest), map.in_doubles);
  for (const ops::Access* access : map.accesses())
    text += fmt::format(" {}+{}", to_string(access->strides), access->offset);
  return text;
}

}  // namespace tutti::test
