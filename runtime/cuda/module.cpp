#include <cstdlib>
#include <string_view>

#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/status.h"
#include "runtime/cuda/versions.h"

namespace tutti::cuda {
namespace {

[[noreturn]] void explain_missing_gpus(cudaError_t status) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0 || status == cudaErrorStubLibrary) {
    reject("no NVIDIA driver was found (libcuda.so.1); run on a GPU node, or give the container access to its GPUs");
  }
  if (status == cudaErrorInsufficientDriver) {
    reject(
        "the NVIDIA driver supports CUDA {}, but the module needs CUDA {}; update the driver, or rebuild with an "
        "older toolkit",
        format_cuda_version(driver), runtime_version());
  }
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && (status == cudaErrorNoDevice || status == cudaErrorInvalidDevice)) {
    reject("no GPU is visible with CUDA_VISIBLE_DEVICES=\"{}\"; unset it, or list GPUs that nvidia-smi shows", visible);
  }
  if (status == cudaErrorNoDevice) {
    reject("the NVIDIA driver finds no GPU; check nvidia-smi, and under Slurm ask for one with --gpus-per-node");
  }
  reject("CUDA cannot list the GPUs: {}; check nvidia-smi", cudaGetErrorString(status));
}

GpuInfo describe_gpu(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "read a GPU's properties");
  std::string uuid;
  for (const char byte : properties.uuid.bytes) uuid += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return {properties.name, uuid, properties.major, properties.minor, properties.totalGlobalMem};
}

class CudaModule : public GpuModule {
 public:
  [[nodiscard]] std::string library_versions() const override {
    return fmt::format("CUDA {}, cuBLASLt {}, cuDNN {}, NCCL {}", runtime_version(), cublas_version(), cudnn_version(),
                       nccl_version());
  }

  [[nodiscard]] std::vector<GpuInfo> visible_gpus() const override {
    int count = 0;
    if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) explain_missing_gpus(status);
    if (count == 0) explain_missing_gpus(cudaErrorNoDevice);
    std::vector<GpuInfo> gpus(count);
    for (int index = 0; index < count; ++index) gpus[index] = describe_gpu(index);
    return gpus;
  }

  std::unique_ptr<Device> open(Communicator& communicator, const GpuAssignment& assignment,
                               const GpuOptions& options) override {
    return open_device(communicator, assignment, options);
  }
};

}  // namespace
}  // namespace tutti::cuda

extern "C" [[gnu::visibility("default")]] tutti::GpuModule* tutti_gpu_module(const char* program_version) {
  static tutti::cuda::CudaModule instance;
  return std::string_view(program_version) == TUTTI_VERSION ? &instance : nullptr;
}
