#include "tests/cuda/stand_in/modules.h"

#include <filesystem>

#include "runtime/base/error.h"
#include "runtime/exec/module_loader.h"
#include "tests/support/devices.h"

namespace tutti::test {
namespace {

GpuOptions options_for(int seed) {
  GpuOptions options;
  options.deterministic = seed % 2 == 1;
  options.graphs = seed % 3 != 2;
  return options;
}

std::unique_ptr<Device> open_stand_in(Communicator& communicator, int seed) {
  return stand_in_module().open(communicator, {}, options_for(seed));
}

// In the GPU pack, the module lies beside the tests.
GpuModule& real_module() {
  const std::string beside = default_gpu_module_path();
  return load_gpu_module(std::filesystem::exists(beside) ? beside : TUTTI_GPU_MODULE);
}

std::unique_ptr<Device> open_gpu(Communicator& communicator, int seed) {
  return real_module().open(communicator, {}, options_for(seed));
}

std::string why_no_gpu() {
  try {
    static_cast<void>(real_module().visible_gpus());
    return "";
  } catch (const InputError& error) {
    return error.what();
  }
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): registering only takes memory
const bool kStandInRegistered = register_device({.name = "cuda-stand-in", .make = open_stand_in, .seed_divisor = 4});
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): registering only takes memory
const bool kGpuRegistered = register_device({.name = "cuda", .make = open_gpu, .skip_reason = why_no_gpu});

}  // namespace

GpuModule& stand_in_module() { return load_gpu_module(TUTTI_STAND_IN_MODULE); }

}  // namespace tutti::test
