#pragma once

#include <functional>

#include "runtime/device/device.h"
#include "tests/support/values.h"

namespace tutti::test {

// Any run of this many seeds meets every pair of a vector level and a thread count.
inline constexpr int kDeviceVariants = 6;

// Calls `body` for each seed, on the variants of the device in turn. A failure names the seed and the variant.
void for_each_seed(int seeds, const std::function<void(Device&, Random&)>& body);

// The same, in fp32 and in fp64 on equal random numbers.
void for_each_seed_and_dtype(int seeds, const std::function<void(Device&, Random&, DType)>& body);

}  // namespace tutti::test
