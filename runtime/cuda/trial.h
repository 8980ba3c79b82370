#pragma once

#include <optional>
#include <vector>

#include "runtime/cuda/libraries.h"

// A library's kernels run on spare operands before training. That shows which of them work and which is fastest, and
// has the library load its code outside a capture.
namespace tutti::cuda {

struct Trial {
  DeviceMemory memory;  // zeroed
  Operands operands;
};

// Empty if the memory has no room.
std::optional<Trial> make_trial(Memory& memory, const NodeTypes& types, std::size_t workspace_bytes);

// Of the candidates that run, the fastest, or in deterministic mode the first. With `passes_nan`, only those count that
// turn a first input of NaN into NaN: a library's ReLU may give 0, and so hide a divergence. Null if none is left.
KernelPointer best_of(Libraries& libraries, const KernelRequest& request, std::vector<KernelPointer> candidates,
                      bool passes_nan = false);

}  // namespace tutti::cuda
