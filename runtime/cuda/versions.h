#pragma once

#include <string>

// Of the libraries that are loaded, which may be newer than their headers were. None needs a GPU.
namespace tutti::cuda {

// 13000 -> "13.0"
std::string format_cuda_version(int version);

std::string runtime_version();
std::string cublas_version();
std::string cudnn_version();
std::string nccl_version();

}  // namespace tutti::cuda
