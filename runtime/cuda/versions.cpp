#include "runtime/cuda/versions.h"

#include <nccl.h>

#include "runtime/cuda/status.h"

namespace tutti::cuda {
namespace {

std::string format_version(std::size_t version, std::size_t per_major = 10000) {
  return fmt::format("{}.{}.{}", version / per_major, version % per_major / 100, version % 100);
}

}  // namespace

std::string format_cuda_version(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

std::string runtime_version() {
  int version = 0;
  // Without a driver, the call may fail.
  return format_cuda_version(cudaRuntimeGetVersion(&version) == cudaSuccess ? version : CUDART_VERSION);
}

std::string cublas_version() { return format_version(cublasLtGetVersion()); }

std::string cudnn_version() {
  constexpr std::size_t kPerMajor = CUDNN_MAJOR >= 9 ? 10000 : 1000;
  const std::string loaded = format_version(cudnnGetVersion(), kPerMajor);
  const bool is_older = cudnnGetVersion() / 100 < CUDNN_VERSION / 100;
  return is_older ? fmt::format("{} (built for {})", loaded, format_version(CUDNN_VERSION, kPerMajor)) : loaded;
}

std::string nccl_version() {
  int version = 0;
  ncclGetVersion(&version);
  return format_version(version);
}

}  // namespace tutti::cuda
