#pragma once

#include <cstdint>

#include "runtime/base/dtype.h"

namespace tutti::cpu {

// Has all threads do `rounds` rounds of nothing but multiply-adds in registers, and gives the FLOPs that they did.
double multiply_add(DType dtype, std::int64_t rounds);

}  // namespace tutti::cpu
