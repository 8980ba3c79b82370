#include "runtime/cpu/cpu_device.h"

#include <sys/mman.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "runtime/base/error.h"
#include "runtime/base/resources.h"
#include "runtime/base/text.h"
#include "runtime/comm/transport.h"
#include "runtime/cpu/bf16_units.h"
#include "runtime/cpu/blis_gemm.h"
#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/kernels/convolution.h"
#include "runtime/cpu/threads.h"
#include "runtime/device/separate_epilogue.h"
#include "runtime/ops/epilogue.h"

namespace tutti::cpu {
namespace {

// Work runs within its call, or for a collective is waited for here, so a point in a queue is reached when recorded.
class Instant : public Event {
 public:
  explicit Instant(Transport* transport) : transport_(transport) {}

  void record(Queue queue) override {
    if (queue == Queue::collective && transport_ != nullptr) transport_->finish();
    time_ = std::chrono::steady_clock::now();
  }
  void hold_back(Queue /*queue*/) override {}
  void wait() override {}
  [[nodiscard]] double seconds_since(const Event& earlier) const override {
    return std::chrono::duration<double>(time_ - static_cast<const Instant&>(earlier).time_).count();
  }

 private:
  Transport* transport_;
  std::chrono::steady_clock::time_point time_;
};

class CpuDevice : public Device {
 public:
  CpuDevice(Communicator& communicator, std::string cpus) : communicator_(communicator), cpus_(std::move(cpus)) {
    for (const auto add_kernels : kKernelFamilies) {
      add_kernels(kernels_);
    }
  }

  [[nodiscard]] std::vector<DeviceFact> facts() const override {
    std::vector<DeviceFact> facts{{"backend", "back end", "cpu"},
                                  {"cores", "cores", cpus_},
                                  {"threads", "threads", std::to_string(thread_count()), true},
                                  {"vector_level", "vector level", std::string(to_string(level_))},
                                  {"blis_kernel", "BLIS kernel", blis_kernel()}};
    if (units_ != Bf16Units::none) facts.push_back({"bf16_units", "bf16 units", std::string(to_string(units_))});
    return facts;
  }

  [[nodiscard]] DeviceTraits traits() const override { return kTraits; }

  [[nodiscard]] std::size_t memory_budget() const override {
    return std::min(available_memory() / static_cast<std::size_t>(communicator_.place().local_ranks),
                    available_address_space().value_or(std::numeric_limits<std::size_t>::max()));
  }

  DeviceMemory allocate(std::size_t bytes) override {
    const std::size_t alignment = bytes >= kHugePage ? kHugePage : kAlignment;
    const std::size_t padded = round_up(std::max(bytes, kAlignment), alignment);
    DeviceMemory memory(static_cast<std::byte*>(std::aligned_alloc(alignment, padded)), std::free);
    if (!memory) reject("cannot allocate {}; use a smaller batch or model, or more memory", format_bytes(bytes));
    if (alignment == kHugePage) madvise(memory.get(), padded, MADV_HUGEPAGE);
    std::memset(memory.get(), 0, padded);  // also takes the page faults out of the first step
    return memory;
  }

  DeviceMemory allocate_pinned(std::size_t bytes) override { return allocate(bytes); }

  void copy(Queue /*queue*/, std::byte* destination, const std::byte* source, std::size_t bytes) override {
    std::memcpy(destination, source, bytes);
  }

  std::unique_ptr<Event> make_event() override { return std::make_unique<Instant>(communicator_.transport()); }

  void upload(std::byte* destination, const void* source, std::size_t bytes) override {
    std::memcpy(destination, source, bytes);
  }

  void download(void* destination, const std::byte* source, std::size_t bytes) override {
    std::memcpy(destination, source, bytes);
  }

  std::unique_ptr<Kernel> prepare(const Graph& graph, const Node& node) override {
    const KernelRequest request{{graph, node}, communicator_};
    if (node.as<ops::ProductWithEpilogue>() != nullptr) return with_separate_epilogue(*this, request);
    KernelPointer kernel = kernels_.prepare(request);
    if (!kernel && is_half(request.dtype())) kernel = widened_kernel(kernels_, request);
    if (!kernel) fail("layer {}: the CPU back end has no kernel for {}", node.layer, node.op->name());
    return kernel;
  }

 private:
  Communicator& communicator_;
  std::string cpus_;
  VectorLevel level_ = vector_level();
  Bf16Units units_ = bf16_units();
  KernelTable kernels_;
};

}  // namespace

std::unique_ptr<Device> make_device(Communicator& communicator, const Placement& placement) {
  start_threads(placement.threads);
  start_blis();
  return std::make_unique<CpuDevice>(communicator, placement.cpus);
}

std::string library_versions() { return fmt::format("BLIS {}, oneDNN {}", blis_version(), onednn_version()); }

}  // namespace tutti::cpu
