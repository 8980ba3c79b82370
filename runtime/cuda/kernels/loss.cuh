#pragma once

#include "runtime/cuda/kernels/reduce.cuh"
#include "runtime/ops/loss.h"
#include "runtime/ops/loss_scale.h"

// The gradient may take the outputs' place, so no thread writes a value that another has yet to read.
namespace tutti::cuda {

inline constexpr int kTotals = sizeof(ops::LossTotals) / sizeof(double);

KernelPointer cross_entropy(const ops::Loss& op, const KernelRequest& request);
KernelPointer dice(const ops::Loss& op, const KernelRequest& request);

__device__ inline void store_totals(const ops::LossTotals& own, double* sums) {
  store_block_sums<kTotals>({own.loss, own.weight, own.correct, own.targets}, sums);
}

template <class T>
struct Batch {
  const T* x = nullptr;
  T* dx = nullptr;  // may stay absent
  const ops::StepControl* control = nullptr;
  const ops::LossScale* loss_scale = nullptr;
  math::SampleWeights<Wide<T>> weights;  // by target
  std::int64_t targets_per_sample;
  std::int64_t count;  // of x
  Wide<T> divisor;

  Batch(const ops::Loss& op, const KernelRequest& request)
      : targets_per_sample(element_count(axes_from(request.input(1).shape, 1))),
        count(request.input(0).count()),
        divisor(static_cast<Wide<T>>(op.divisor)) {
    if (request.node.inputs[ops::Loss::kWeights] == kNoTensor) return;
    weights.run = math::Divisor(request.input(1).count() / request.input(ops::Loss::kWeights).count());
  }

  [[nodiscard]] Batch at(const Operands& operands) const {
    Batch bound = *this;
    bound.x = operands.in<T>(0);
    bound.dx = operands.out<T>(0);
    bound.control = operands.in<ops::StepControl>(2);
    bound.loss_scale = operands.in<ops::LossScale>(ops::Loss::kScale);
    bound.weights.values = operands.in<Wide<T>>(ops::Loss::kWeights);
    return bound;
  }

  [[nodiscard]] __device__ std::int64_t real_targets() const { return control->samples * targets_per_sample; }

  [[nodiscard]] __device__ Wide<T> gradient_scale() const { return Wide<T>(ops::scale_or_one(loss_scale)) / divisor; }

  __device__ void zero_gradient_from(std::int64_t first) const {
    if (dx == nullptr) return;
    for (std::int64_t i = first + thread_in_grid(); i < count; i += threads_in_grid()) dx[i] = T{};
  }
};

}  // namespace tutti::cuda
