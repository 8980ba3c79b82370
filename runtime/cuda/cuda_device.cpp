#include "runtime/cuda/cuda_device.h"

#include <algorithm>

#include "runtime/base/text.h"
#include "runtime/comm/staged_collective.h"
#include "runtime/cuda/capture.h"
#include "runtime/cuda/generated/map.h"
#include "runtime/cuda/libraries.h"
#include "runtime/cuda/nccl_collectives.h"
#include "runtime/cuda/nvtx_ranges.h"
#include "runtime/cuda/versions.h"
#include "runtime/ops/collectives.h"
#include "runtime/ops/map.h"

namespace tutti::cuda {
namespace {

int architecture_of(const cudaDeviceProp& gpu) { return 10 * gpu.major + gpu.minor; }

cudaDeviceProp select_gpu(int index) {
  if (const cudaError_t status = cudaSetDevice(index); status != cudaSuccess) {
    reject("cannot use GPU {}: {}", index, cudaGetErrorString(status));
  }
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "read the GPU's properties");
  const std::string reason = why_unsupported(architecture_of(properties), TUTTI_OLDEST_ARCHITECTURE, cudnnGetVersion());
  if (!reason.empty()) reject("cannot use GPU {}: {}", index, reason);
  return properties;
}

// bf16 if any operand is, as in a cast to it.
DType narrowest_dtype(const NodeTypes& types) {
  const auto is_bf16 = [&](TensorId id) { return id != kNoTensor && types.graph.type(id).dtype == DType::bf16; };
  const bool any = std::ranges::any_of(types.node.inputs, is_bf16) || std::ranges::any_of(types.node.outputs, is_bf16);
  return any ? DType::bf16 : types.dtype();
}

[[noreturn]] void refuse(const NodeTypes& types, const std::string& reason) {
  reject("layer {}: {} in {} cannot run on this GPU: {}", types.node.layer, types.node.op->name(),
         to_string(narrowest_dtype(types)), reason);
}

// NOLINTNEXTLINE(misc-multiple-inheritance): the profiler asks a device whether it marks ranges
class CudaDevice : public Device, public NvtxRanges {
 public:
  CudaDevice(Communicator& communicator, const GpuAssignment& assignment, const GpuOptions& options)
      : communicator_(communicator),
        assignment_(assignment),
        options_(options),
        gpu_(select_gpu(assignment.index)),
        libraries_(queues_, memory_, options, architecture_of(gpu_), communicator.place().rank == 0) {
    add_own_kernels(own_kernels_);
  }
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;
  ~CudaDevice() override { queues_.settle(); }  // destroying a library's handle waits for the whole GPU

  void join_nccl(const std::string& id) {
    queues_.attach(std::make_unique<NcclGroup>(id, communicator_, options_.timeout_seconds));
  }

  // So that a link that does not work fails now, and NCCL has loaded its kernels before the memory is measured.
  void connect_nccl() {
    const DeviceMemory value = allocate(sizeof(float));
    queues_.nccl()->all_reduce(value.get(), 1, DType::f32, queues_.stream(Queue::collective));
    queues_.drain();
  }

  void measure_memory() { memory_.measure(assignment_.ranks_on_gpu, options_.memory_limit); }

  [[nodiscard]] std::vector<DeviceFact> facts() const override {
    const char* without_nccl = communicator_.place().ranks > 1 ? "mpi" : "none";
    return {{"backend", "back end", "cuda"},
            {"gpu", "GPU", gpu_.name},
            {"gpu_index", "index", std::to_string(assignment_.index), true},
            {"compute_capability", "compute capability", fmt::format("{}.{}", gpu_.major, gpu_.minor)},
            {"free_memory", "free memory", format_bytes(memory_.free_at_start()), false,
             static_cast<double>(memory_.free_at_start())},
            {"cudnn", "cuDNN", cudnn_version()},
            {"nccl", "NCCL", nccl_version()},
            {"collectives", "collectives", queues_.nccl() != nullptr ? "nccl" : without_nccl},
            {"tf32", "TF32", libraries_.tf32() ? "on" : "off"},
            {"deterministic", "deterministic", options_.deterministic ? "on" : "off"}};
  }

  [[nodiscard]] DeviceTraits traits() const override {
    return {.is_host = false,
            .bucket_bytes = queues_.nccl() != nullptr ? options_.bucket_bytes : 0,
            .overlaps_kernels = true};
  }

  [[nodiscard]] std::size_t memory_budget() const override { return memory_.budget(); }
  DeviceMemory allocate(std::size_t bytes) override { return memory_.allocate(bytes); }
  DeviceMemory allocate_pinned(std::size_t bytes) override { return memory_.allocate_pinned(bytes); }

  void copy(Queue queue, std::byte* destination, const std::byte* source, std::size_t bytes) override {
    if (bytes == 0) return;
    check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, queues_.stream(queue)), "queue a copy");
  }

  void upload(std::byte* destination, const void* source, std::size_t bytes) override {
    queues_.copy_and_wait(destination, source, bytes, cudaMemcpyHostToDevice);
  }

  void download(void* destination, const std::byte* source, std::size_t bytes) override {
    queues_.copy_and_wait(destination, source, bytes, cudaMemcpyDeviceToHost);
  }

  std::unique_ptr<Event> make_event() override { return queues_.make_event(); }

  std::unique_ptr<Kernel> prepare(const Graph& graph, const Node& node) override {
    const KernelRequest request{{graph, node}, *this, queues_.stream(queue_of(node)), gpu_.multiProcessorCount};
    require_capability(request);
    if (node.as<ops::InPlaceCollective>() != nullptr || node.as<ops::AllGather>() != nullptr)
      return collective(request);
    if (request.node.as<ops::Map>() != nullptr) return prepare_map(compiler_, request);
    for (const auto on_library : {prepare_linear, prepare_matmul, prepare_convolution, prepare_attention}) {
      if (KernelPointer kernel = on_library(libraries_, request)) return kernel;
    }
    KernelPointer kernel = own_kernels_.prepare(request);
    if (!kernel) refuse(request, "the CUDA back end has no kernel for it");
    return kernel;
  }

  std::function<void()> capture(std::function<void()> launches) override {
    if (!options_.graphs) return as_plain_launches(std::move(launches));
    queues_.drain();  // loading a kernel's code may wait for the whole GPU
    return as_graph(queues_.stream(Queue::compute), launches);
  }

 private:
  void require_capability(const NodeTypes& types) const {
    if (narrowest_dtype(types) == DType::bf16 && architecture_of(gpu_) < kAmpere) {
      refuse(types, fmt::format("bf16 needs compute capability 8.0, and it has {}.{}; use `precision: fp16` or fp32",
                                gpu_.major, gpu_.minor));
    }
  }

  KernelPointer collective(const NodeTypes& types) {
    if (const auto* op = types.node.as<ops::InPlaceCollective>()) {
      const DType dtype = types.output(0).dtype;
      if (dtype != DType::f32 && dtype != DType::f64) refuse(types, "ranks add up only fp32 and fp64");
      if (op->shared) refuse(types, "ranks share only the host's memory");
      if (communicator_.place().ranks == 1) return make_kernel([](const Operands&) {});
    }
    return queues_.nccl() == nullptr ? staged_collective(*this, communicator_, types) : over_nccl_.prepare(types);
  }

  Communicator& communicator_;
  GpuAssignment assignment_;
  GpuOptions options_;
  cudaDeviceProp gpu_;  // before all that is created on the current GPU
  Queues queues_;
  Memory memory_{queues_};
  NcclCollectives over_nccl_{queues_, memory_, communicator_.place()};
  Libraries libraries_;
  KernelTable own_kernels_;
  Compiler compiler_ = make_compiler(architecture_of(gpu_));
};

}  // namespace

std::unique_ptr<Device> open_device(Communicator& communicator, const GpuAssignment& assignment,
                                    const GpuOptions& options) {
  std::unique_ptr<CudaDevice> device;
  together(communicator, [&] { device = std::make_unique<CudaDevice>(communicator, assignment, options); });
  if (assignment.use_nccl && communicator.place().ranks > 1) {
    std::string id;
    on_first_rank(communicator, [&] { id = NcclGroup::make_id(); });
    id = communicator.broadcast(id, 0);
    // These do talk to other ranks, but through NCCL and with a deadline.
    together(communicator, [&] { device->join_nccl(id); });
    together(communicator, [&] { device->connect_nccl(); });
  }
  together(communicator, [&] { device->measure_memory(); });
  return device;
}

}  // namespace tutti::cuda
