#include <algorithm>

#include "runtime/cuda/cudnn/engines.h"
#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/workspace.h"
#include "runtime/ops/attention.h"
#include "runtime/ops/convolution.h"
#include "tests/cuda/stand_in/libraries/gpu.h"

// Engines made of Tutti's own kernels, with the faults that its choice among them must get past. Whether cuDNN accepts
// Tutti's graphs is for tests/integration/test_gpu_plans.py.
namespace tutti::cuda {
namespace {

using stand_in::setting;

constexpr std::size_t kEngineWorkspace = std::size_t{1} << 16U;

KernelPointer own_attention(const KernelRequest& request) {
  using Op = ops::AttentionPass;
  KernelTable table;
  add_attention_kernels(table);
  std::shared_ptr<Kernel> own = table.prepare(request);
  if (request.node.inputs[Op::kMask] == kNoTensor || is_float(request.input(Op::kMask).dtype)) {
    return make_kernel([own](const Operands& operands) { own->run(operands); }, own->workspace_bytes());
  }
  const auto mask = std::make_shared<std::vector<std::int32_t>>(request.input(Op::kMask).count());
  const auto run = [own, mask, stream = request.stream](Operands operands) {
    stream->enqueue([mask, bias = operands.in<float>(Op::kMask)] {
      std::transform(bias, bias + mask->size(), mask->begin(), [](float term) { return term == 0 ? 1 : 0; });
    });
    operands.inputs[Op::kMask] = reinterpret_cast<const std::byte*>(mask->data());
    own->run(operands);
  };
  return make_kernel(run, own->workspace_bytes());
}

KernelPointer own_convolution(const KernelRequest& request) {
  Node node = request.node;
  node.accumulates = {};
  if (node.outputs.size() > 1) node.outputs[1] = kNoTensor;
  std::shared_ptr<Kernel> own = direct_convolution({{request.graph, node}, request.device, request.stream, 1});
  const auto run = [own, has_bias = node.inputs.size() > 2 && node.inputs[2] != kNoTensor](Operands operands) {
    if (operands.outputs.size() > 1) operands.outputs[1] = nullptr;
    if (operands.inputs.size() > 2 && !has_bias) operands.inputs[2] = nullptr;
    own->run(operands);
  };
  return make_kernel(run, own->workspace_bytes());
}

// It leaves NaN in its workspace, and then does `after` to its first output.
KernelPointer engine(const KernelRequest& request, const std::function<void(std::vector<double>&)>& after = {}) {
  const bool is_attention = request.node.as<ops::AttentionPass>() != nullptr;
  const std::shared_ptr<Kernel> own = is_attention ? own_attention(request) : own_convolution(request);
  const std::size_t bytes = std::max(own->workspace_bytes(), kEngineWorkspace);
  const auto run = [=, stream = request.stream, type = request.output(0)](Operands operands) {
    operands.workspace = aligned_workspace(operands);
    own->run(operands);
    stream->enqueue([=] {
      stand_in::use_workspace(operands.workspace, bytes);
      if (!after) return;
      std::vector<double> values = stand_in::load(operands.outputs[0], type.count(), type.dtype);
      after(values);
      stand_in::store(operands.outputs[0], values, type.dtype);
    });
  };
  return make_kernel(run, with_room_to_align(bytes));
}

}  // namespace

std::string offer_engines(const CudnnTarget& target, const KernelRequest& request,
                          const std::function<bool(KernelPointer)>& take) {
  const int engines = setting("TUTTI_STAND_IN_ENGINES", 3);
  if (engines == 0) return "the stand-in has no engine";
  if (target.most_workspace < kEngineWorkspace) return "its engine needs more workspace than there is";
  const auto broken = [](const Operands&) { throw std::runtime_error("the stand-in's engine does not run"); };
  if (!take(make_kernel(broken)) || engines == 1) return "";

  const auto* convolution = request.node.as<ops::Convolution>();
  if (convolution != nullptr && convolution->relu) {
    take(engine(request, [](auto& values) {
      std::ranges::replace_if(
          values, [](double x) { return x != x; }, 0);
    }));
    return "";
  }
  const bool is_attention = request.node.as<ops::AttentionPass>() != nullptr;
  if (is_attention && (!take(engine(request, [](auto& values) { values.front() += 100; })) || engines == 2)) return "";
  take(engine(request));
  return "";
}

}  // namespace tutti::cuda

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct cudnnContext {};

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  tutti::stand_in::waits_for_gpu();
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t /*handle*/, cudaStream_t /*stream*/) { return CUDNN_STATUS_SUCCESS; }

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
