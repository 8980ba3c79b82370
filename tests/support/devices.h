#pragma once

#include <functional>
#include <memory>
#include <string>

#include "runtime/comm/communicator.h"
#include "runtime/device/device.h"
#include "tests/support/values.h"

namespace tutti::test {

// A device that runs the same cases as the CPU.
struct TestDevice {
  std::string name;
  std::function<std::unique_ptr<Device>(Communicator&, int seed)> make;
  // Why it cannot run here, or empty if it can. Asked once.
  std::function<std::string()> skip_reason = [] { return std::string(); };
  int seed_divisor = 1;  // a slow device runs only the first seeds / seed_divisor, rounded up
};

// For the initialiser of a static: `const bool kRegistered = register_device({...});`
// TUTTI_TEST_DEVICE in the environment picks one device by its name; the CPU's is "cpu".
bool register_device(TestDevice device);

// Any run of this many seeds meets every pair of a vector level and a thread count.
inline constexpr int kDeviceVariants = 6;

// Calls `body` for each seed, on the variants of the CPU in turn. A failure names the seed and the variant.
void for_each_cpu_seed(int seeds, const std::function<void(Device&, Random&)>& body);

// The same, and then on each registered device. A failure names the device.
void for_each_seed(int seeds, const std::function<void(Device&, Random&)>& body);

// The same, in fp32 and in fp64 on equal random numbers.
void for_each_seed_and_dtype(int seeds, const std::function<void(Device&, Random&, DType)>& body);

}  // namespace tutti::test
