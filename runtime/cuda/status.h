#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include "runtime/base/error.h"

// `action` completes "cannot ...".
namespace tutti::cuda {

inline void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) fail("CUDA cannot {}: {}", action, cudaGetErrorString(status));
}

inline void check(cublasStatus_t status, const char* action) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt cannot {}: {}", action, cublasLtGetStatusString(status));
}

inline void check(cudnnStatus_t status, const char* action) {
  if (status != CUDNN_STATUS_SUCCESS) fail("cuDNN cannot {}: {}", action, cudnnGetErrorString(status));
}

// CUDA keeps the last error of any call, even a handled one, where it would pass for that of a later kernel launch.
inline void forget_last_error() { cudaGetLastError(); }

}  // namespace tutti::cuda
