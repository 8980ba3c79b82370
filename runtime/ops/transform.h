#pragma once

#include "runtime/ops/strided.h"

namespace tutti::ops {

// x with a matrix [length, new length] applied along one axis, in `dtype`.
Strided transform(StridedBuilder& builder, const Strided& x, const Strided& matrix, std::size_t axis, DType dtype);

}  // namespace tutti::ops
