#pragma once

#include "runtime/math/functions.h"

namespace tutti::cpu {

// y = function(a, b, c), value by value, on the calling thread. y may be one of the operands.
template <class T>
using FunctionLoop = void (*)(const T* a, const T* b, const T* c, T* y, std::int64_t count);

// For float and double.
template <class T>
FunctionLoop<T> loop_of(math::Function function);

}  // namespace tutti::cpu
