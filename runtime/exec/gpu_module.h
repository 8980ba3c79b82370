#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/comm/communicator.h"
#include "runtime/device/device.h"

// What the program knows of the CUDA module, which it loads only when it needs a GPU.
namespace tutti {

struct GpuInfo {
  std::string name;
  std::string uuid;  // the same for every process, whichever GPUs it can see
  int major = 0;     // compute capability
  int minor = 0;
  std::size_t total_bytes = 0;
};

struct GpuOptions {
  bool tf32 = false;           // fp32 products and convolutions may round their inputs to 10 bits
  bool deterministic = false;  // no algorithm is chosen by timing, and none adds in a varying order
  bool graphs = true;
  std::optional<std::size_t> memory_limit;  // for this rank's tensors and workspace together
  std::size_t bucket_bytes = std::size_t{16} << 20U;
  double timeout_seconds = 600;  // for NCCL
};

struct GpuAssignment {
  int index = 0;  // in visible_gpus()
  int ranks_on_gpu = 1;
  bool use_nccl = true;  // the same on all ranks; else they reduce through the communicator and pinned memory
};

class GpuModule {
 public:
  virtual ~GpuModule() = default;

  // "CUDA 13.0, cuBLASLt 13.1.0, cuDNN 9.19.0, NCCL 2.28.9". Needs no GPU.
  [[nodiscard]] virtual std::string library_versions() const = 0;

  // Never empty: throws an InputError that says why there is none, and what to do.
  [[nodiscard]] virtual std::vector<GpuInfo> visible_gpus() const = 0;

  // Collective: it fails on all ranks or on none.
  virtual std::unique_ptr<Device> open(Communicator& communicator, const GpuAssignment& assignment,
                                       const GpuOptions& options) = 0;
};

// The module's one exported function. Null if the module was built for another version of the program.
using GpuModuleEntry = GpuModule* (*)(const char* program_version);
inline constexpr const char* kGpuModuleEntry = "tutti_gpu_module";

}  // namespace tutti
