#include <algorithm>

#include "runtime/cuda/cudnn_attention.h"
#include "runtime/cuda/kernels/kernels.h"
#include "runtime/math/bfloat16.h"
#include "runtime/math/random.h"

namespace tutti::cuda {
namespace {

using Op = ops::AttentionPass;

// A node's operands, filled with made-up values. Neither op needs its inputs to fit each other.
class Rehearsal {
 public:
  Rehearsal(const KernelRequest& request, const Operands& operands) : request_(request), operands_(operands) {
    for (std::size_t input = 0; input < operands.inputs.size(); ++input) {
      if (operands.inputs[input] == nullptr) continue;
      fill(const_cast<std::byte*>(operands.inputs[input]), request.input(input), math::mix64(input + 1));
    }
  }

  // Each output's values. They start as noise, so that a kernel cannot pass by leaving them alone. The workspace starts
  // as NaN, since in training it holds what other kernels left.
  std::vector<std::vector<float>> run(Kernel& kernel) const {
    if (const std::size_t bytes = kernel.workspace_bytes(); bytes > 0) {
      check(cudaMemset(operands_.workspace, 0xff, bytes), "fill memory");  // the uploads below wait for it
    }
    const std::size_t outputs = operands_.outputs.size();
    for (std::size_t output = 0; output < outputs; ++output)
      fill(operands_.outputs[output], request_.output(output), 0);
    kernel.run(operands_);
    std::vector<std::vector<float>> results(outputs);
    for (std::size_t output = 0; output < outputs; ++output) {
      const TensorType& type = request_.output(output);
      math::with_stored_float_type(type.dtype, [&]<class T>(T) {
        std::vector<T> values(type.count());
        request_.device.download(values.data(), operands_.outputs[output], type.bytes());
        results[output].assign(values.begin(), values.end());
      });
    }
    return results;
  }

 private:
  void fill(std::byte* address, const TensorType& type, std::uint64_t key) const {
    math::with_stored_float_type(type.dtype, [&]<class T>(T) {
      std::vector<T> values(type.count());
      for (std::size_t i = 0; i < values.size(); ++i)
        values[i] = T(static_cast<float>(3 * math::uniform(key, i) - 1.5));
      request_.device.upload(address, values.data(), type.bytes());
    });
  }

  const KernelRequest& request_;
  const Operands& operands_;
};

// Step by step, so that a fault at the edge of a block does not drown in the rest. cuDNN rounds the softmax's weights
// to bf16, which costs some 0.4%.
bool agree(const std::vector<float>& actual, const std::vector<float>& expected, std::int64_t row_length) {
  constexpr double kTolerance = 0.03;
  for (std::size_t start = 0; start < expected.size(); start += row_length) {
    double error = 0;
    double size = 0;
    for (std::size_t i = start; i < start + row_length; ++i) {
      error += std::pow(actual[i] - expected[i], 2);
      size += std::pow(expected[i], 2);
    }
    if (std::isnan(error) || error > kTolerance * kTolerance * size) return false;
  }
  return true;
}

KernelPointer own_kernel(const KernelRequest& request) {
  KernelTable table;
  add_attention_kernels(table);
  return table.prepare(request);
}

bool agrees_with_own_kernel(Libraries& libraries, const KernelRequest& request, Kernel& fused) {
  const KernelPointer own = own_kernel(request);
  const std::optional<Trial> trial =
      make_trial(libraries.memory, request, std::max(fused.workspace_bytes(), own->workspace_bytes()));
  if (!trial) return false;
  const Rehearsal rehearsal(request, trial->operands);
  const auto expected = rehearsal.run(*own);
  const auto actual = rehearsal.run(fused);
  for (std::size_t output = 0; output < expected.size(); ++output) {
    if (!agree(actual[output], expected[output], request.output(output).shape.back())) return false;
  }
  return true;
}

std::shared_ptr<const CudnnPlan> find_plan(Libraries& libraries, const KernelRequest& request,
                                           const ops::AttentionSizes& size, bool is_gradient) {
  try {
    return CudnnPlan::choose(libraries, is_gradient ? attention_gradient_graph(size) : attention_graph(size),
                             [&](Kernel& fused) { return agrees_with_own_kernel(libraries, request, fused); });
  } catch (const CudnnRefusal&) {
    forget_last_error();
    return nullptr;
  }
}

}  // namespace

// cuDNN adds up the queries' gradients in no fixed order, and its padding mask can only cut a sequence's end.
KernelPointer prepare_attention(Libraries& libraries, const KernelRequest& request) {
  const auto* op = request.node.as<Op>();
  if (op == nullptr || request.dtype() != DType::bf16 || libraries.deterministic) return nullptr;
  const ops::AttentionSizes size(*op, request.input(Op::kQkv).shape);
  if (request.node.inputs[Op::kMask] != kNoTensor || !suits_cudnn(size)) return nullptr;

  const bool is_gradient = request.node.as<ops::AttentionGradient>() != nullptr;
  const Shape key{size.samples, size.steps, size.heads, size.head_width, size.causal ? 1 : 0, is_gradient ? 1 : 0};
  auto& known = libraries.attention_plans;
  if (!known.contains(key)) known.emplace(key, find_plan(libraries, request, size, is_gradient));
  if (known.at(key)) return CudnnPlan::kernel(known.at(key));
  return as_slow_kernel(libraries, request, own_kernel(request));
}

}  // namespace tutti::cuda
