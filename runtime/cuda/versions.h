#pragma once

#include <fmt/core.h>

#include <string>

// Of the libraries that are loaded, which may be newer than their headers were. None needs a GPU.
namespace tutti::cuda {

inline constexpr int kAmpere = 80;  // the first architecture with bf16 and TF32

// Why a GPU, such as 90 for sm_90, cannot be used with this module and cuDNN. Empty if it can.
inline std::string why_unsupported(int architecture, int oldest_built, std::size_t cudnn) {
  if (architecture < oldest_built) {
    return fmt::format(
        "it is sm_{}, and the module was built for sm_{} and later; rebuild with -DCMAKE_CUDA_ARCHITECTURES={} (below "
        "75, with CUDA 12)",
        architecture, oldest_built, architecture);
  }
  if (architecture >= 75 || cudnn < 91100) return "";
  return fmt::format("it is sm_{}, which cuDNN dropped in 9.11; use cuDNN 9.10.2", architecture);
}

// 13000 -> "13.0"
std::string format_cuda_version(int version);

std::string runtime_version();
std::string cublas_version();
std::string cudnn_version();
std::string nccl_version();

}  // namespace tutti::cuda
