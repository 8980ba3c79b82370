#include "tests/cuda/shim_device.h"

#include <array>

#include "runtime/base/error.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/generated/map.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/epilogue.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/map.h"
#include "runtime/ops/matmul.h"
#include "tests/cuda/shim/grid.h"
#include "tests/support/devices.h"

namespace tutti::test {
namespace {

// With one, most grids loop over their work; with many, none does.
constexpr std::array kMultiprocessors{1, 132, 3};

bool belongs_to_a_library(const Node& node) {
  return node.op->effects().collective || node.as<ops::ProductWithEpilogue>() != nullptr ||
         node.as<ops::Linear>() != nullptr || node.as<ops::LinearInputGradient>() != nullptr ||
         node.as<ops::LinearWeightGradient>() != nullptr || node.as<ops::MatMul>() != nullptr;
}

// A CPU kernel as a stream's work, so that a capture keeps its place.
class QueuedKernel : public Kernel {
 public:
  QueuedKernel(KernelPointer kernel, const CUstream_st& stream) : kernel_(std::move(kernel)), stream_(&stream) {}

  [[nodiscard]] std::size_t workspace_bytes() const override { return kernel_->workspace_bytes(); }
  void run(const Operands& operands) override {
    stream_->enqueue([this, operands] { kernel_->run(operands); });
  }

 private:
  KernelPointer kernel_;
  const CUstream_st* stream_;
};

std::unique_ptr<Device> make_shim_device(Communicator& communicator, int seed) {
  return std::make_unique<ShimDevice>(cpu::make_device(communicator, {"", 1, {}}), seed);
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): registering only takes memory
const bool kRegistered = register_device({.name = "shim", .make = make_shim_device, .seed_divisor = 2});

}  // namespace

ShimDevice::ShimDevice(std::unique_ptr<Device> cpu, int seed)
    : ForwardingDevice(*cpu),
      cpu_(std::move(cpu)),
      multiprocessors_(kMultiprocessors.at(seed % kMultiprocessors.size())) {
  cuda::add_own_kernels(kernels_);
  shim::seed_order(seed);
}

std::unique_ptr<Kernel> ShimDevice::prepare(const Graph& graph, const Node& node) {
  if (belongs_to_a_library(node)) return std::make_unique<QueuedKernel>(cpu_->prepare(graph, node), stream_);
  if (node.as<ops::ConvolutionPass>() != nullptr) return cuda::direct_convolution(request(graph, node));
  if (node.as<ops::Map>() != nullptr) return cuda::prepare_map(cuda::make_compiler(0), request(graph, node));
  KernelPointer kernel = kernels_.prepare(request(graph, node));
  if (!kernel) fail("there is no CUDA kernel for {}", node.op->name());
  return kernel;
}

// Like a CUDA graph, a replay has only the arguments of the capture.
std::function<void()> ShimDevice::capture(std::function<void()> launches) {
  std::vector<std::function<void()>> graph;
  stream_.captured = &graph;
  launches();
  stream_.captured = nullptr;
  return [graph = std::move(graph)] {
    for (const auto& work : graph) work();
  };
}

}  // namespace tutti::test
