#include "runtime/cuda/libraries.h"

#include <cstdio>
#include <utility>

namespace tutti::cuda {

namespace {

class SlowKernel : public Kernel {
 public:
  explicit SlowKernel(KernelPointer kernel) : kernel_(std::move(kernel)) {}
  [[nodiscard]] std::size_t workspace_bytes() const override { return kernel_->workspace_bytes(); }
  [[nodiscard]] std::string_view slow_path() const override { return "a plain kernel, since cuDNN cannot run it"; }
  void run(const Operands& operands) override { kernel_->run(operands); }

 private:
  KernelPointer kernel_;
};

}  // namespace

KernelPointer as_slow_kernel(Libraries& libraries, const NodeTypes& types, KernelPointer kernel) {
  const std::string warning =
      fmt::format("warning: layer {}: cuDNN cannot run this {} in {}, so a much slower kernel does\n", types.node.layer,
                  types.node.op->name(), to_string(types.dtype()));
  if (libraries.is_first_rank && libraries.warnings_given.insert(warning).second) std::fputs(warning.c_str(), stderr);
  return std::make_unique<SlowKernel>(std::move(kernel));
}

std::optional<Trial> make_trial(Memory& memory, const NodeTypes& types, std::size_t workspace_bytes) {
  const auto room_for = [&](TensorId id) {
    return id == kNoTensor ? 0 : round_up(types.graph.type(id).bytes(), kAlignment);
  };
  std::size_t bytes = with_room_to_align(workspace_bytes);
  for (const TensorId id : types.node.inputs) bytes += room_for(id);
  for (const TensorId id : types.node.outputs) bytes += room_for(id);

  Trial trial{memory.borrow(bytes), {}};
  if (!trial.memory) return std::nullopt;
  std::byte* next = trial.memory.get();
  const auto place = [&](TensorId id) { return id == kNoTensor ? nullptr : std::exchange(next, next + room_for(id)); };
  for (const TensorId id : types.node.inputs) trial.operands.inputs.push_back(place(id));
  for (const TensorId id : types.node.outputs) trial.operands.outputs.push_back(place(id));
  trial.operands.workspace = next;
  return trial;
}

}  // namespace tutti::cuda
