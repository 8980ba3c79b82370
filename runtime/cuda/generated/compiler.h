#pragma once

#include <array>
#include <functional>
#include <string>

#include "runtime/cuda/kernel_table.h"

// Kernels that are written for one node, and compiled when it is prepared. NVRTC does that, and in tests the host's
// compiler.
namespace tutti::cuda {

// A generated kernel's one argument: its output, and then its inputs.
using Addresses = std::array<const void*, 13>;

// Launches blocks of 256 threads. Its first call waits for the compiler.
using GeneratedKernel = std::function<void(CUstream_st*, unsigned blocks, const Addresses&)>;

// Starts on a source that defines `run(Addresses)`, and may use all of generated/map_kernel.cuh.
using Compiler = std::function<GeneratedKernel(const std::string& source)>;

// 90 for sm_90.
Compiler make_compiler(int architecture);

}  // namespace tutti::cuda
