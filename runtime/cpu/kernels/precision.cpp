#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/threads.h"
#include "runtime/math/half.h"
#include "runtime/ops/cast.h"

namespace tutti::cpu {
namespace {

using math::BFloat16;
using math::Float16;

template <class From, class To>
void convert(const From* from, To* to, std::int64_t count, bool accumulate = false) {
  using Wide = math::Wide<To>;
  if (accumulate) return for_each_value(count, [=](std::int64_t i) { to[i] = To(Wide(to[i]) + Wide(from[i])); });
  for_each_value(count, [=](std::int64_t i) { to[i] = To(Wide(from[i])); });
}

template <class From>
KernelPointer cast(const ops::Cast& /*op*/, const KernelRequest& request) {
  return math::with_stored_float_type(request.output(0).dtype, [&]<class To>(To) {
    const std::int64_t room = request.output(0).count();
    const std::int64_t count = std::min(request.input(0).count(), room);
    return make_kernel([=, adds = request.node.accumulates[0]](const Operands& operands) {
      convert(operands.in<From>(0), operands.out<To>(0), count, adds);
      if (!adds) std::fill(operands.out<To>(0) + count, operands.out<To>(0) + room, To{});
    });
  });
}

template <class Half>
class WidenedKernel : public Kernel {
 public:
  WidenedKernel(const KernelTable& table, const KernelRequest& request) : accumulates_(request.node.accumulates) {
    Graph graph;
    Node node = request.node;
    const auto widen = [&](std::vector<TensorId>& operands, std::vector<Copy>& copies) {
      for (std::size_t i = 0; i < operands.size(); ++i) {
        if (operands[i] == kNoTensor) continue;
        TensorType type = request.graph.type(operands[i]);
        if (is_half(type.dtype)) {
          type.dtype = DType::f32;
          copies.push_back({i, copy_bytes_, type.count()});
          copy_bytes_ += round_up(type.bytes(), kAlignment);
        }
        operands[i] = graph.add_tensor(type);
      }
    };
    widen(node.inputs, inputs_);
    widen(node.outputs, outputs_);
    kernel_ = table.prepare({{graph, node}, request.communicator});
    wide_.inputs.resize(node.inputs.size());
    wide_.outputs.resize(node.outputs.size());
  }

  [[nodiscard]] bool exists() const { return kernel_ != nullptr; }
  [[nodiscard]] std::size_t workspace_bytes() const override { return copy_bytes_ + kernel_->workspace_bytes(); }
  [[nodiscard]] std::string_view slow_path() const override {
    return "fp32 copies, since the CPU has no 16-bit kernel";
  }

  void run(const Operands& operands) override {
    wide_ = operands;  // of equal sizes, so nothing is allocated
    wide_.workspace += copy_bytes_;
    for (const Copy& copy : inputs_) {
      std::byte* wide = operands.workspace + copy.offset;
      convert(operands.in<Half>(copy.operand), reinterpret_cast<float*>(wide), copy.count);
      wide_.inputs[copy.operand] = wide;
    }
    for (const Copy& copy : outputs_) {
      wide_.outputs[copy.operand] = operands.workspace + copy.offset;
      if (accumulates_[copy.operand]) {
        convert(operands.out<Half>(copy.operand), wide_.out<float>(copy.operand), copy.count);
      }
    }
    kernel_->run(wide_);
    for (const Copy& copy : outputs_) {
      convert(wide_.out<float>(copy.operand), operands.out<Half>(copy.operand), copy.count);
    }
  }

 private:
  struct Copy {
    std::size_t operand;
    std::size_t offset;  // in the workspace
    std::int64_t count;
  };

  std::bitset<8> accumulates_;
  std::vector<Copy> inputs_, outputs_;
  std::size_t copy_bytes_ = 0;
  KernelPointer kernel_;
  Operands wide_;
};

}  // namespace

void add_precision_kernels(KernelTable& table) {
  table.add<ops::Cast>(cast<float>, cast<double>, cast<BFloat16>, cast<Float16>);
}

KernelPointer widened_kernel(const KernelTable& table, const KernelRequest& request) {
  return math::with_half_type(request.dtype(), [&]<class Half>(Half) -> KernelPointer {
    auto kernel = std::make_unique<WidenedKernel<Half>>(table, request);
    return kernel->exists() ? std::move(kernel) : nullptr;
  });
}

}  // namespace tutti::cpu
