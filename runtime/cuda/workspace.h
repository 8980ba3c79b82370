#pragma once

#include <cstdint>

#include "runtime/base/range.h"
#include "runtime/device/kernel.h"

namespace tutti::cuda {

// The libraries want their workspace aligned more strictly than Tutti's tensors are.
inline constexpr std::size_t kLibraryAlignment = 256;

inline std::size_t with_room_to_align(std::size_t bytes) { return bytes == 0 ? 0 : bytes + kLibraryAlignment; }

inline std::byte* aligned_workspace(const Operands& operands) {
  const auto address = reinterpret_cast<std::uintptr_t>(operands.workspace);
  return operands.workspace + (round_up<std::uintptr_t>(address, kLibraryAlignment) - address);
}

}  // namespace tutti::cuda
