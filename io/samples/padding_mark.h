#pragma once

#include <span>

#include "io/formats/arrays/scalar.h"
#include "runtime/base/dtype.h"

namespace tutti::io {

// The value that marks a sequence's padding. The model compares it in the run's precision, so the loader makes that
// agree with a comparison in the type that the values were stored in.
struct PaddingMark {
  double value = 0;
  DType precision = DType::f32;

  // Gives `value` for the stored mark, and moves any other number that the precision would round to it just clear.
  [[nodiscard]] double settled(double number, double stored_mark) const;
  void settle(const Scalar& stored, std::span<double> numbers) const;
};

}  // namespace tutti::io
