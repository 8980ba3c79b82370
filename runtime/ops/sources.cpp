#include "runtime/ops/sources.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/ops/control.h"

namespace tutti::ops {

Signature Constant::infer(const GivenTypes& given) const {
  const TensorType& y = given.output(0);
  if (y.bytes() != bytes->size()) {
    reject("a constant {} takes {} bytes, but has {}", to_string(y), y.bytes(), bytes->size());
  }
  return {{}, {y}};
}

std::vector<std::string> Random::describe() const {
  if (distribution == Distribution::bernoulli) return {fmt::format("bernoulli {}", probability)};
  return {distribution == Distribution::uniform ? "uniform" : "normal"};
}

Signature Random::infer(const GivenTypes& given) const {
  const TensorType& y = given.output(0);
  constexpr std::int64_t kMostPlaces = std::int64_t{1} << 32;
  if (y.shape.size() != 2 || std::ranges::min(y.shape) < 1 || y.shape[1] > kMostPlaces) {
    reject("random gives [samples, length], with no empty axis and a length of at most 2^32, not {}", to_string(y));
  }
  if (distribution != Distribution::bernoulli) {
    if (y.dtype != DType::f32 && y.dtype != DType::f64) reject("random gives fp32 or fp64, not {}", to_string(y));
  } else if (y.dtype != DType::u8) {
    reject("bernoulli gives uint8, not {}", to_string(y));
  } else if (!(probability >= 0) || probability > 1) {
    reject("a probability must be from 0 to 1, but is {}", probability);
  }
  return {{StepControl::type()}, {y}};
}

}  // namespace tutti::ops
