#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstring>

#include "tests/cuda/stand_in/libraries/gpu.h"

using namespace tutti::stand_in;

namespace {

constexpr std::size_t kMemoryBytes = std::size_t{1} << 30U;

int driver_version() { return setting("TUTTI_STAND_IN_DRIVER", CUDART_VERSION); }
int gpu_count() { return setting("TUTTI_STAND_IN_GPUS", 1); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorInvalidDevice) return "invalid device ordinal";
  if (error == cudaErrorInvalidValue) return "invalid argument";
  if (error == cudaErrorStreamCaptureUnsupported) return "operation not permitted when stream is capturing";
  return "an error in the stand-in";
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = driver_version();
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (driver_version() / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  *count = gpu_count();
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int index) {
  return index >= 0 && index < gpu_count() ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int index) {
  if (index < 0 || index >= gpu_count()) return cudaErrorInvalidDevice;
  const int architecture = setting("TUTTI_STAND_IN_ARCHITECTURE", std::max(90, TUTTI_OLDEST_ARCHITECTURE));
  *properties = {};
  std::ranges::copy("host stand-in", properties->name);
  std::memcpy(properties->uuid.bytes, &index, sizeof index);
  properties->major = architecture / 10;
  properties->minor = architecture % 10;
  properties->totalGlobalMem = kMemoryBytes;
  properties->multiProcessorCount = 2;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *total = kMemoryBytes;
  *free = kMemoryBytes - device_memory_in_use();
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
