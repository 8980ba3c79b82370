#pragma once

#include "runtime/device/device.h"
#include "runtime/device/kernel_table.h"

struct CUstream_st;  // NOLINT(readability-identifier-naming): what cudaStream_t points to

namespace tutti::cuda {

// What Tutti's own kernels are prepared with. It needs none of the toolkit's headers.
struct KernelRequest : NodeTypes {
  Device& device;       // for a kernel's constants
  CUstream_st* stream;  // of the node's queue
  int multiprocessors;
};

using KernelTable = KernelTableFor<KernelRequest>;

// Every op but the linear and convolution ops, MatMul, Map, AllReduce and Barrier.
void add_own_kernels(KernelTable& table);

// For the library calls' wrappers; all of request.dtype().

// The three convolution ops with their bias and ReLU, as plain loops, for what cuDNN has no algorithm for.
KernelPointer direct_convolution(const KernelRequest& request);

// bias [channels] or absent -> y [rows, channels], in place: relu(y + bias). NaN passes through.
KernelPointer bias_and_relu(const KernelRequest& request, std::int64_t rows, std::int64_t channels, bool relu);

// matrix [rows, channels] -> the sums of its columns, in a fixed order and in the dtype of the node's last output. It
// needs a workspace.
KernelPointer column_sums(const KernelRequest& request, std::int64_t rows, std::int64_t channels, bool accumulate);

}  // namespace tutti::cuda
