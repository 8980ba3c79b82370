#include "runtime/device/module_loader.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "runtime/base/error.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

const char* module_override() {
  const char* path = std::getenv("TUTTI_CUDA_MODULE");
  return path != nullptr && *path != '\0' ? path : nullptr;
}

std::string first_word(const fs::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

}  // namespace

std::string default_gpu_module_path() {
  if (const char* path = module_override()) return fs::absolute(path);
  std::error_code error;
  return fs::read_symlink("/proc/self/exe", error).parent_path() / "libtutti_cuda.so";
}

GpuModule& load_gpu_module(const std::string& path) {
  if (std::error_code error; !fs::exists(path, error)) {
    reject("there is no CUDA module at '{}'. Build Tutti where the CUDA toolkit, cuDNN and NCCL are installed", path);
  }
  // Never closed: CUDA's libraries run their own clean-up at exit.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    reject("the CUDA module cannot be loaded: {}. Put CUDA's, cuDNN's and NCCL's libraries on LD_LIBRARY_PATH",
           dlerror());
  }
  const auto entry = reinterpret_cast<GpuModuleEntry>(dlsym(library, kGpuModuleEntry));
  GpuModule* module = entry == nullptr ? nullptr : entry(TUTTI_VERSION);
  if (module == nullptr) reject("'{}' is not the CUDA module of Tutti " TUTTI_VERSION ". Build both again", path);
  return *module;
}

bool gpu_may_be_present() {
  std::error_code error;
  // The last is how WSL shows a GPU.
  for (const char* path : {"/dev/nvidiactl", "/proc/driver/nvidia", "/dev/dxg"}) {
    if (fs::exists(path, error)) return true;
  }
  // A card without its driver, which is worth a note.
  for (const fs::directory_entry& device : fs::directory_iterator("/sys/bus/pci/devices", error)) {
    if (first_word(device.path() / "vendor") == "0x10de" && first_word(device.path() / "class").starts_with("0x03")) {
      return true;
    }
  }
  return module_override() != nullptr;
}

}  // namespace tutti
