// NVRTC's stand-in: the host's compiler makes a library of each source, and the build folder keeps it.
#include "runtime/cuda/generated/compiler.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "runtime/base/error.h"
#include "tests/cuda/shim/grid.h"

namespace tutti::cuda {
namespace {

std::string library_of(const std::string& source) {
  const std::string library = fmt::format("{}/{:x}.so", TUTTI_GENERATED, std::hash<std::string>{}(source));
  if (std::filesystem::exists(library)) return library;
  const std::string draft = fmt::format("{}.{}", library, gettid());
  std::ofstream(draft + ".cpp") << source;
  const std::string command =
      fmt::format("{0} -include '{1}/header.h' -pipe -shared -nostdlib -o '{2}' '{2}.cpp' '{1}/functions.so'",
                  TUTTI_HOST_COMPILER, TUTTI_GENERATED, draft);
  // NOLINTNEXTLINE(bugprone-command-processor): the build's own compiler and folder
  if (std::system(command.c_str()) != 0) fail("cannot compile {}.cpp", draft);
  std::filesystem::remove(draft + ".cpp");
  std::filesystem::rename(draft, library);
  return library;
}

GeneratedKernel compile_for_host(const std::string& source) {
  // It stays loaded, since a captured graph may outlive its kernels' objects.
  void* const library = dlopen(library_of(source).c_str(), RTLD_NOW);
  if (library == nullptr) fail("{}", dlerror());
  const auto set = [&]<class T>(const char* name, T value) { *static_cast<T*>(dlsym(library, name)) = value; };
  set("thread_index", &shim::threadIdx);
  set("block_index", &shim::blockIdx);
  set(
      "barrier", +[] {
        shim::wait_at_barrier({"a generated kernel", 0});
      });
  const auto run = reinterpret_cast<void (*)(Addresses)>(dlsym(library, "run"));
  return [run](CUstream_st* stream, unsigned blocks, const Addresses& addresses) {
    shim::enqueue(*stream, {blocks, 256, 0}, [run, addresses] { run(addresses); });
  };
}

}  // namespace

Compiler make_compiler(int /*architecture*/) { return compile_for_host; }

}  // namespace tutti::cuda
