#pragma once

#include <memory>

#include "runtime/cuda/kernel_table.h"
#include "tests/cuda/host_stream.h"
#include "tests/support/forwarding_device.h"

namespace tutti::test {

// Tutti's own CUDA kernels on the host's memory. The CPU fills in for the libraries' products and collectives.
class ShimDevice : public ForwardingDevice {
 public:
  // The seed picks the number of multiprocessors and the order of threads.
  ShimDevice(std::unique_ptr<Device> cpu, int seed);

  std::unique_ptr<Kernel> prepare(const Graph& graph, const Node& node) override;
  std::function<void()> capture(std::function<void()> launches) override;

  cuda::KernelRequest request(const Graph& graph, const Node& node) {
    return {{graph, node}, *this, &stream_, multiprocessors_};
  }

 private:
  std::unique_ptr<Device> cpu_;
  int multiprocessors_;
  CUstream_st stream_;
  cuda::KernelTable kernels_;
};

}  // namespace tutti::test
