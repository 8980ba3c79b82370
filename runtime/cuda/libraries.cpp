#include "runtime/cuda/libraries.h"

#include <cstdio>
#include <utility>

#include "runtime/cuda/versions.h"
#include "runtime/cuda/workspace.h"

namespace tutti::cuda {
namespace {

class SharedKernel : public Kernel {
 public:
  SharedKernel(std::shared_ptr<Kernel> kernel, std::string slow_path)
      : kernel_(std::move(kernel)), slow_path_(std::move(slow_path)) {}
  [[nodiscard]] std::size_t workspace_bytes() const override { return kernel_->workspace_bytes(); }
  [[nodiscard]] std::string_view slow_path() const override { return slow_path_; }
  void run(const Operands& operands) override { kernel_->run(operands); }

 private:
  std::shared_ptr<Kernel> kernel_;
  std::string slow_path_;
};

}  // namespace

Libraries::Libraries(Queues& queues, Memory& memory, const GpuOptions& options, int architecture, bool is_first_rank)
    : queues_(queues),
      memory_(memory),
      architecture_(architecture),
      tf32_(options.tf32 && architecture >= kAmpere),
      deterministic_(options.deterministic),
      uses_graphs_(options.graphs),
      is_first_rank_(is_first_rank) {
  check(cudnnSetStream(dnn_.get(), queues.stream(Queue::compute)), "use a stream");
  check(cudnnSetStream(side_dnn_.get(), queues.stream(Queue::side)), "use a stream");
}

CudnnTarget Libraries::cudnn(const Node& node) const {
  return {(node.is_aside ? side_dnn_ : dnn_).get(), architecture_, tf32_, deterministic_, usable_workspace()};
}

std::size_t Libraries::usable_workspace() const {
  return std::max(memory_.workspace_allowance() / 2, kLibraryAlignment) - kLibraryAlignment;
}

KernelPointer Libraries::once_per_problem(const NodeTypes& types, const Shape& settings,
                                          const std::function<KernelPointer()>& choose) {
  const Node& node = types.node;
  Shape problem =
      concatenate({node.is_aside ? 1 : 0, static_cast<std::int64_t>(node.accumulates.to_ulong())}, settings);
  for (const auto* operands : {&node.inputs, &node.outputs}) {
    for (const TensorId id : *operands) {
      problem.push_back(-1);
      if (id == kNoTensor) continue;
      problem.push_back(static_cast<std::int64_t>(types.graph.type(id).dtype));
      problem = concatenate(std::move(problem), types.graph.shape(id));
    }
  }
  std::shared_ptr<Kernel>& kernel = chosen_[{std::string(node.op->name()), problem}];
  if (!kernel) kernel = choose();
  if (!kernel) return nullptr;
  return std::make_unique<SharedKernel>(kernel, std::string(kernel->slow_path()));
}

KernelPointer Libraries::as_slow_kernel(const NodeTypes& types, KernelPointer kernel, const std::string& reason) {
  const std::string warning = fmt::format("cuDNN cannot run this {} in {}, so a much slower kernel does: {}",
                                          types.node.op->name(), to_string(types.dtype()), reason);
  if (is_first_rank_ && warnings_given_.insert(warning).second) {
    fmt::print(stderr, "warning: layer {}: {}\n", types.node.layer, warning);
  }
  return std::make_unique<SharedKernel>(std::move(kernel),
                                        "a kernel without tensor cores, in place of cuDNN's: " + reason);
}

}  // namespace tutti::cuda
