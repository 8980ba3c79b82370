#include "runtime/ops/attention.h"

#include <algorithm>

#include "runtime/base/range.h"
#include "runtime/cuda/kernels/attention_mask.h"
#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/trial.h"
#include "runtime/math/half.h"
#include "runtime/math/random.h"

namespace tutti::cuda {
namespace {

using Op = ops::AttentionPass;

// A node's operands, filled with made-up values. Neither op needs its inputs to fit each other.
class Rehearsal {
 public:
  Rehearsal(Queues& queues, const KernelRequest& request, const Operands& operands)
      : queues_(queues), request_(request), operands_(operands) {
    for (std::size_t input = 0; input < operands.inputs.size(); ++input) {
      auto* address = const_cast<std::byte*>(operands.inputs[input]);
      if (address == nullptr) continue;
      if (input == Op::kMask) {
        fill_mask(address, request.input(input));
      } else {
        fill(address, request.input(input), math::mix64(input + 1));
      }
    }
  }

  // Each output's values. They start as noise, so that a kernel cannot pass by leaving them alone. The workspace starts
  // as NaN, since in training it holds what other kernels left.
  std::vector<std::vector<float>> run(Kernel& kernel) const {
    queues_.fill(operands_.workspace, 0xff, kernel.workspace_bytes());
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

  // Rows take turns: padding at the end, at the start, and nothing else.
  void fill_mask(std::byte* address, const TensorType& type) const {
    const std::int64_t steps = type.shape.back();
    const std::array real{Range{0, 2 * steps / 3}, Range{2 * steps / 3, steps}, Range{}};
    std::vector<std::int32_t> values(type.count());
    for (std::int64_t i = 0; i < type.count(); ++i) {
      const Range own = real.at(i / steps % real.size());
      const bool is_real = i % steps >= own.begin && i % steps < own.end;
      const float bias = is_real ? static_cast<float>(math::uniform(0, i)) : -INFINITY;
      values[i] = is_float(type.dtype) ? math::same_bits<std::int32_t>(bias) : (is_real ? 1 : 0);
    }
    request_.device.upload(address, values.data(), type.bytes());
  }

  Queues& queues_;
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
      make_trial(libraries.memory(), request, std::max(fused.workspace_bytes(), own->workspace_bytes()));
  if (!trial) return false;
  const Rehearsal rehearsal(libraries.queues(), request, trial->operands);
  const auto expected = rehearsal.run(*own);
  const auto actual = rehearsal.run(fused);
  for (std::size_t output = 0; output < expected.size(); ++output) {
    if (!agree(actual[output], expected[output], request.output(output).shape.back())) return false;
  }
  return true;
}

KernelPointer choose_kernel(Libraries& libraries, const KernelRequest& request) {
  if (!is_half(request.dtype())) {
    return libraries.as_slow_kernel(request, own_kernel(request), "its fused attention needs precision bf16 or fp16");
  }
  KernelPointer chosen;
  std::string fault;
  int tries_left = 4;  // each may take seconds to compile
  const std::string refusal = offer_engines(libraries.cudnn(request.node), request, [&](KernelPointer engine) {
    if (request.node.inputs[Op::kMask] != kNoTensor) engine = with_finite_bias(std::move(engine), request);
    try {
      if (agrees_with_own_kernel(libraries, request, *engine)) chosen = std::move(engine);
      fault = "its result in a trial could not be confirmed";
    } catch (const std::runtime_error& error) {
      forget_last_error();
      libraries.queues().drain();  // throws if it was a fault on the GPU, and not a refusal
      fault = error.what();
    }
    return !chosen && --tries_left > 0;
  });
  if (chosen) return chosen;
  return libraries.as_slow_kernel(request, own_kernel(request), refusal.empty() ? fault : refusal);
}

}  // namespace

KernelPointer prepare_attention(Libraries& libraries, const KernelRequest& request) {
  constexpr std::int64_t kLeastSteps = 32;
  const auto* op = request.node.as<Op>();
  if (op == nullptr || request.input(Op::kQkv).shape[1] < kLeastSteps) return nullptr;
  return libraries.once_per_problem(request, {op->heads, op->causal ? 1 : 0},
                                    [&] { return choose_kernel(libraries, request); });
}

}  // namespace tutti::cuda
