#pragma once

#include <string>
#include <vector>

#include "runtime/comm/communicator.h"
#include "runtime/device/device.h"
#include "trainer/spec/run_spec.h"

// The reference is a CPU device, held to its baseline instruction set. An error is infinite where a NaN turned up.
namespace tutti::selftests {

struct OpResult {
  std::string op;
  double error;           // the largest difference, relative to the largest value of that output
  std::string slow_path;  // of the device's kernel
};

// Takes each program of the run through its nodes on the reference, and runs each node on `device` too, from the same
// operands.
std::vector<OpResult> compare_ops(const RunSpec& spec, Device& reference, Device& device);

// The same for a graph whose inputs are all zeros.
std::vector<OpResult> compare_ops(const Graph& graph, Device& reference, Device& device);

// Collective. The distance between the weights that the two devices train, relative to how far training moved them.
double compare_training(const RunSpec& spec, Communicator& communicator, Device& reference, Device& device);

// Collective. The largest relative error in a sum over the ranks of `count` values each.
double check_all_reduce(Communicator& communicator, Device& device, DType dtype, std::int64_t count);

}  // namespace tutti::selftests
