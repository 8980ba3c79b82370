#include "io/samples/padding_mark.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/math/half.h"

namespace tutti::io {
namespace {

double rounded(double number, DType dtype) {
  if (dtype == DType::f64) return number;
  const auto single = static_cast<float>(number);
  if (dtype == DType::f32) return single;
  return dtype == DType::bf16 ? static_cast<float>(math::BFloat16(single)) : static_cast<float>(math::Float16(single));
}

// At least the distance from `number` to its neighbours, and no subnormal, which a device may take for zero.
double clearance(double number, DType dtype) {
  if (dtype == DType::f16) return std::max(std::abs(number) * 0x1p-10, 0x1p-14);
  return std::max<double>(std::abs(number) * (dtype == DType::bf16 ? 0x1p-7 : 0x1p-23),
                          std::numeric_limits<float>::min());
}

}  // namespace

double PaddingMark::settled(double number, double stored_mark) const {
  if (number == stored_mark || number == value) return value;
  const double gap = clearance(value, precision);
  if (precision == DType::f64 || !(std::abs(number - value) <= gap)) return number;
  const double mark = rounded(value, precision);
  const bool collides = rounded(number, precision) == mark;
  return collides ? mark + std::copysign(gap, number - value) : number;
}

void PaddingMark::settle(const Scalar& stored, std::span<double> numbers) const {
  const bool is_narrow = stored.kind == Scalar::Kind::floating && stored.bytes <= 4;
  const double mark = is_narrow ? rounded(value, stored.bytes == 2 ? DType::f16 : DType::f32) : value;
  for (double& number : numbers) number = settled(number, mark);
}

}  // namespace tutti::io
