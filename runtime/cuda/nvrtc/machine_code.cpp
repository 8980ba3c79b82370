#include "runtime/cuda/nvrtc/machine_code.h"

#include <nvrtc.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <random>
#include <sstream>

#include "runtime/base/error.h"
#include "runtime/cuda/nvrtc/headers.h"

namespace tutti::cuda {
namespace {

namespace fs = std::filesystem;

void check_nvrtc(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) fail("NVRTC cannot compile a kernel: {}", nvrtcGetErrorString(status));
}

std::string compile(const std::string& source, int architecture) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const Header& header : embedded_headers()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  const std::string whole = "#include \"runtime/cuda/generated/map_kernel.cuh\"\n" + source;
  nvrtcProgram program = nullptr;
  check_nvrtc(nvrtcCreateProgram(&program, whole.c_str(), "map.cu", static_cast<int>(names.size()), texts.data(),
                                 names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, nvrtcDestroyProgram);
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  const std::array options{target.c_str(), "--std=c++20", "--device-as-default-execution-space"};
  std::size_t size = 0;
  if (nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) != NVRTC_SUCCESS) {
    check_nvrtc(nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    check_nvrtc(nvrtcGetProgramLog(program, log.data()));
    fail("NVRTC cannot compile a kernel for sm_{}: {}", architecture, log.c_str());
  }
  check_nvrtc(nvrtcGetCUBINSize(program, &size));
  std::string code(size, '\0');
  check_nvrtc(nvrtcGetCUBIN(program, code.data()));
  return code;
}

std::string digest(const std::string& text) { return fmt::format("{:016x}", std::hash<std::string>{}(text)); }

// All that the machine code depends on.
std::string key_of(const std::string& source, int architecture) {
  int major = 0;
  int minor = 0;
  check_nvrtc(nvrtcVersion(&major, &minor));
  std::string key = fmt::format("{}.{} sm_{} {}", major, minor, architecture, source);
  for (const Header& header : embedded_headers()) key += header.text;
  return key;
}

// Empty if the user has no home.
fs::path cache_folder() {
  if (const char* cache = std::getenv("XDG_CACHE_HOME"); cache != nullptr && *cache != '\0') {
    return fs::path(cache) / "tutti/kernels";
  }
  const char* home = std::getenv("HOME");
  return home != nullptr && *home != '\0' ? fs::path(home) / ".cache/tutti/kernels" : fs::path();
}

// Ranks and jobs may do this at once, so the file gets its name when it is whole. A failure only costs time later.
void keep(const fs::path& file, const std::string& content) {
  std::error_code ignored;
  fs::create_directories(file.parent_path(), ignored);
  std::random_device random;
  const fs::path draft = fs::path(file).concat(fmt::format(".{:x}{:x}", random(), random()));
  if ((std::ofstream(draft, std::ios::binary) << content).flush()) fs::rename(draft, file, ignored);
  fs::remove(draft, ignored);
}

}  // namespace

// A file ends in a digest of its key and its code, so a damaged one is compiled again.
std::string machine_code(const std::string& source, int architecture) {
  const fs::path folder = cache_folder();
  if (folder.empty()) return compile(source, architecture);
  const std::string key = key_of(source, architecture);
  const std::string name = digest(key);
  const std::string stored = (std::ostringstream() << std::ifstream(folder / name, std::ios::binary).rdbuf()).str();
  std::string code = stored.substr(0, stored.size() - std::min(stored.size(), name.size()));
  if (stored.ends_with(digest(key + code))) return code;
  code = compile(source, architecture);
  keep(folder / name, code + digest(key + code));
  return code;
}

}  // namespace tutti::cuda
