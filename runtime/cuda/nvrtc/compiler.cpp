#include "runtime/cuda/generated/compiler.h"

#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "runtime/base/error.h"
#include "runtime/cuda/nvrtc/machine_code.h"

namespace tutti::cuda {
namespace {

// The runtime has loaded the driver. The module does not link to it, so that it can say when there is none.
template <class Function>
Function* from_driver(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  void* const function = driver == nullptr ? nullptr : dlsym(driver, name);
  if (function == nullptr) fail("the NVIDIA driver has no {}", name);
  return reinterpret_cast<Function*>(function);
}

#define TUTTI_DRIVER(name) from_driver<decltype(name)>(#name)

void check_driver(CUresult status, const char* action) {
  if (status == CUDA_SUCCESS) return;
  const char* reason = "unknown error";
  TUTTI_DRIVER(cuGetErrorString)(status, &reason);
  fail("CUDA cannot {} a generated kernel: {}", action, reason);
}

class LoadedKernel {
 public:
  explicit LoadedKernel(std::string code) : code_(std::move(code)) {
    CUlibrary library = nullptr;
    check_driver(TUTTI_DRIVER(cuLibraryLoadData)(&library, code_.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
                 "load");
    library_.reset(library);
    check_driver(TUTTI_DRIVER(cuLibraryGetKernel)(&kernel_, library, "run"), "find");
  }

  void launch(CUstream stream, unsigned blocks, Addresses addresses) const {
    constexpr unsigned kThreads = 256;
    void* argument = static_cast<void*>(&addresses);
    check_driver(
        launch_(reinterpret_cast<CUfunction>(kernel_), blocks, 1, 1, kThreads, 1, 1, 0, stream, &argument, nullptr),
        "launch");
  }

 private:
  std::string code_;
  std::unique_ptr<CUlib_st, decltype(&cuLibraryUnload)> library_{nullptr, TUTTI_DRIVER(cuLibraryUnload)};
  decltype(&cuLaunchKernel) launch_ = TUTTI_DRIVER(cuLaunchKernel);
  CUkernel kernel_ = nullptr;
};

// Compiles each source once, on several cores, while the libraries' kernels are being chosen.
class CompileQueue {
 public:
  explicit CompileQueue(int architecture) : architecture_(architecture) {}
  CompileQueue(const CompileQueue&) = delete;
  CompileQueue& operator=(const CompileQueue&) = delete;

  ~CompileQueue() {
    const std::scoped_lock lock(mutex_);
    orders_.clear();
  }

  std::shared_future<LoadedKernel> order(const std::string& source) {
    std::shared_future<LoadedKernel>& kernel = kernels_[source];
    if (kernel.valid()) return kernel;
    const std::scoped_lock lock(mutex_);
    orders_.emplace_back([source, target = architecture_] { return LoadedKernel(machine_code(source, target)); });
    kernel = orders_.back().get_future();
    if (busy_ < std::clamp(std::thread::hardware_concurrency(), 1U, kMostWorkers)) {
      std::erase_if(workers_,
                    [](auto& each) { return each.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
      workers_.push_back(std::async(std::launch::async, [this] { work(); }));
      ++busy_;
    }
    return kernel;
  }

 private:
  static constexpr unsigned kMostWorkers = 8;  // NVRTC takes much memory, and the node has other ranks

  void work() {
    std::unique_lock lock(mutex_);
    while (!orders_.empty()) {
      std::packaged_task<LoadedKernel()> task = std::move(orders_.front());
      orders_.pop_front();
      lock.unlock();
      task();
      lock.lock();
    }
    --busy_;
  }

  int architecture_;
  std::map<std::string, std::shared_future<LoadedKernel>> kernels_;
  std::mutex mutex_;
  std::deque<std::packaged_task<LoadedKernel()>> orders_;
  unsigned busy_ = 0;
  std::vector<std::future<void>> workers_;  // last, so that they end first
};

}  // namespace

Compiler make_compiler(int architecture) {
  return [queue = std::make_shared<CompileQueue>(architecture)](const std::string& source) -> GeneratedKernel {
    return [kernel = queue->order(source)](CUstream_st* stream, unsigned blocks, const Addresses& addresses) {
      kernel.get().launch(stream, blocks, addresses);
    };
  };
}

}  // namespace tutti::cuda
