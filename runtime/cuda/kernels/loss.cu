#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/kernels/loss.cuh"
#include "runtime/ops/class_counts.h"
#include "runtime/ops/loss_totals.h"

namespace tutti::cuda {
namespace {

template <class T, bool kIsWeighted, class Function>
__global__ void score_values(double* sums, Batch<T> batch, const T* targets, Function function) {
  const std::int64_t count = batch.real_targets();
  const T scale = batch.gradient_scale();
  double loss = 0;
  double weight = 0;
  std::int64_t correct = 0;
  std::int64_t counted = 0;
  for_each_pack<kPackSize<T>>(count, [&]<int N>(std::int64_t at, Width<N>) {
    const auto x = load<N>(batch.x + at);
    const auto t = load<N>(targets + at);
    Pack<T, N> w;
    unrolled<N>([&](int i) {
      w[i] = kIsWeighted ? batch.weights.of(at + i) : T(1);
      if (math::is_left_out(t[i], w[i])) return;
      ++counted;
      loss += math::weighted(function.value(x[i], t[i]), w[i]);
      if constexpr (kIsWeighted) weight += w[i];
      if constexpr (std::is_same_v<Function, math::BinaryCrossEntropy>)
        correct += Function::is_correct(x[i], t[i]) ? 1 : 0;
    });
    if (batch.dx == nullptr) return;
    store_each<N>(batch.dx + at, [&](int i) {
      return math::is_missing(t[i]) ? 0 : math::weighted(scale * function.slope(x[i], t[i]), w[i]);
    });
  });
  batch.zero_gradient_from(count);
  store_totals({loss, kIsWeighted ? weight : double(counted), double(correct), double(counted)}, sums);
}

template <class Work>
__global__ void run_once(Work work) {
  if (threadIdx.x == 0) work.run();
}

__global__ void start_counts(double* counts, std::int64_t size, const ops::StepControl* control) {
  if (control->period_step > 0) return;
  for (std::int64_t i = thread_in_grid(); i < size; i += threads_in_grid()) counts[i] = 0;
}

// Whole numbers add up the same in any order. A block first tallies in shared memory if the classes fit there.
template <class T>
__global__ void tally_classes(const T* x, const std::int32_t* labels, const ops::StepControl* control,
                              std::int64_t per_sample, double* counts, std::int64_t classes, std::int64_t shared_size) {
  using Op = ops::CountClasses;
  auto* of_block = shared_memory<unsigned>();
  for (std::int64_t i = threadIdx.x; i < shared_size; i += kBlockSize) of_block[i] = 0;
  __syncthreads();
  const auto count = [&](Op::Row row, std::int64_t c) {
    if (shared_size > 0) {
      atomicAdd(of_block + row * classes + c, 1U);
    } else {
      atomicAdd(counts + row * classes + c, 1.0);
    }
  };
  for (std::int64_t row = thread_in_grid(); row < control->samples * per_sample; row += threads_in_grid()) {
    if (labels[row] == math::kNoLabel) continue;
    const T* logits = x + row * classes;
    std::int64_t predicted = 0;
    for (std::int64_t c = 1; c < classes; ++c) predicted = logits[c] > logits[predicted] ? c : predicted;
    if (predicted == labels[row]) count(Op::kCorrect, predicted);
    count(Op::kPredicted, predicted);
    count(Op::kLabelled, labels[row]);
  }
  __syncthreads();
  for (std::int64_t i = threadIdx.x; i < shared_size; i += kBlockSize) atomicAdd(counts + i, double(of_block[i]));
}

template <class T, class Function>
KernelPointer pointwise(Function function, const ops::Loss& op, const KernelRequest& request) {
  const Batch<T> batch(op, request);
  const bool is_weighted = request.node.inputs[ops::Loss::kWeights] != kNoTensor;
  const auto kernel = is_weighted ? &score_values<T, true, Function> : &score_values<T, false, Function>;
  const GridSum<kTotals> sum(request, batch.count / kPackSize<T>);
  return make_kernel(
      [=](const Operands& operands) {
        sum(operands.workspace, operands.out<double>(1), kernel, batch.at(operands), operands.in<T>(1), function);
      },
      sum.workspace_bytes());
}

template <class T>
KernelPointer loss(const ops::Loss& op, const KernelRequest& request) {
  if (op.settings.kind == ops::LossKind::cross_entropy) return cross_entropy(op, request);
  if (ops::is_dice(op.settings.kind)) return dice(op, request);
  return ops::with_pointwise_loss(op.settings, [&](auto function) { return pointwise<T>(function, op, request); });
}

KernelPointer loss_in_16_bits(const ops::Loss& op, const KernelRequest& request) {
  return op.settings.kind == ops::LossKind::cross_entropy ? cross_entropy(op, request) : nullptr;
}

KernelPointer loss_denominators(const ops::LossDenominators& /*op*/, const KernelRequest& request) {
  return make_kernel([launch = launch_for(request, 1)](const Operands& operands) {
    launch(run_once<ops::DenominatorOperands>, ops::DenominatorOperands(operands.inputs, operands.outputs));
  });
}

KernelPointer weighted_loss_sum(const ops::WeightedLossSum& op, const KernelRequest& request) {
  return make_kernel([op, launch = launch_for(request, 1)](const Operands& operands) {
    launch(run_once<ops::LossSumOperands>, ops::LossSumOperands(op, operands.inputs, operands.outputs));
  });
}

template <class T>
KernelPointer count_classes(const ops::CountClasses& /*op*/, const KernelRequest& request) {
  constexpr std::int64_t kMostShared = 8192;
  const std::int64_t size = request.output(0).count();
  const std::int64_t shared_size = size <= kMostShared ? size : 0;
  Launch launch = launch_for(request, request.input(1).count(), kReductionBlocksPerMultiprocessor);
  launch.shared_bytes = shared_size * sizeof(unsigned);
  const std::int64_t per_sample = element_count(axes_from(request.input(1).shape, 1));
  return make_kernel([=, start = launch_for(request, size)](const Operands& operands) {
    start(start_counts, operands.out<double>(0), size, operands.in<ops::StepControl>(2));
    launch(tally_classes<T>, operands.in<T>(0), operands.in<std::int32_t>(1), operands.in<ops::StepControl>(2),
           per_sample, operands.out<double>(0), size / ops::CountClasses::kRows, shared_size);
  });
}

}  // namespace

void add_loss_kernels(KernelTable& table) {
  table.add<ops::Loss>(loss<float>, loss<double>, loss_in_16_bits, loss_in_16_bits);
  table.add<ops::LossDenominators>(nullptr, loss_denominators);
  table.add<ops::WeightedLossSum>(nullptr, weighted_loss_sum);
  table.add<ops::CountClasses>(count_classes<float>, count_classes<double>);
}

}  // namespace tutti::cuda
