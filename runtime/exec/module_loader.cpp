#include "runtime/exec/module_loader.h"

#include <dlfcn.h>
#include <link.h>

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

// The shared library that holds this code. Empty if the program itself does.
fs::path own_library() {
  static const char anchor = 0;
  Dl_info unused{};
  void* map = nullptr;
  if (dladdr1(&anchor, &unused, &map, RTLD_DL_LINKMAP) == 0) return {};
  return static_cast<const link_map*>(map)->l_name;
}

}  // namespace

std::string module_path(const std::string& file_name) {
  const fs::path library = own_library();
  std::error_code error;
  const fs::path folder =
      (library.empty() ? fs::read_symlink("/proc/self/exe", error) : fs::canonical(library, error)).parent_path();
  const fs::path installed = (folder / (library.empty() ? TUTTI_LIB_FROM_BIN : ".") / "tutti").lexically_normal();
  return (fs::exists(folder / file_name, error) || !fs::is_directory(installed, error) ? folder : installed) /
         file_name;
}

std::string default_gpu_module_path() {
  if (const char* path = module_override()) return fs::absolute(path);
  return module_path("libtutti_cuda.so");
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
