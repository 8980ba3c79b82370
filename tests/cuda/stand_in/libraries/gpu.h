#pragma once

#include <cstddef>
#include <vector>

#include "runtime/base/dtype.h"
#include "tests/cuda/host_stream.h"

// Host stand-ins for the calls that need a GPU, written from NVIDIA's documentation. They show that Tutti uses the
// calls as documented, and nothing about a real GPU. A thread plays one rank. The environment sets them up:
//
//   TUTTI_STAND_IN_GPUS=N              how many GPUs there are; 1 by default
//   TUTTI_STAND_IN_ARCHITECTURE=75     their compute capability
//   TUTTI_STAND_IN_DRIVER=12040        the newest CUDA that the driver supports; 0 for no driver
//   TUTTI_STAND_IN_ENGINES=N           how many of its engines cuDNN offers: one that fails, a wrong one, a right one
//   TUTTI_STAND_IN_STALL_RANK=R        on this rank, NCCL's collective number
//   TUTTI_STAND_IN_STALL_AT=N          N never ends; Tutti's own first one is number 0
namespace tutti::stand_in {

int setting(const char* variable, int otherwise);

// Ends the process where a GPU would fault, hang or compute nonsense: no caller may mistake that for a refusal.
void require(bool condition, const char* rule);

bool is_device_memory(const void* start, std::size_t bytes);
bool is_pinned_memory(const void* start, std::size_t bytes);
std::size_t device_memory_in_use();

// True, and the capture is spoilt, if this thread is capturing. For the calls that a capture forbids.
bool spoils_capture();

// Like spoils_capture(), for a call that waits for the whole GPU without a deadline.
bool waits_for_gpu();

// The stream, and all that waits for it, makes no progress until end_stall().
void stall(const CUstream_st* stream);
void end_stall();

// Checks a library's workspace, and leaves NaN in it.
void use_workspace(void* workspace, std::size_t bytes);

// With `as_tf32`, the values keep 10 bits of mantissa.
std::vector<double> load(const void* source, std::size_t count, DType dtype, bool as_tf32 = false);
void store(void* destination, const std::vector<double>& values, DType dtype);

// An alpha or a beta for tensors of this dtype.
double read_scale(const void* factor, DType dtype);

// alpha * values + beta * earlier. With a beta of 0, `earlier` is not read.
std::vector<double> blend(double alpha, std::vector<double> values, double beta, const void* earlier, DType dtype);

}  // namespace tutti::stand_in
