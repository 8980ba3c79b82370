#include <bit>
#include <limits>

#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/kernels/reduce.cuh"
#include "runtime/ops/class_counts.h"
#include "runtime/ops/control.h"
#include "runtime/ops/loss.h"

// The gradient may take the outputs' place, so only the thread that writes a value ever reads it.
namespace tutti::cuda {
namespace {

constexpr int kTotals = sizeof(ops::LossTotals) / sizeof(double);

__device__ void store_totals(const ops::LossTotals& own, double* sums) {
  store_block_sums<kTotals>({own.loss, own.weight, own.correct, own.targets}, sums);
}

template <class T>
struct Batch {
  const T* x = nullptr;
  T* dx = nullptr;  // may stay absent
  const ops::StepControl* control = nullptr;
  std::int64_t targets_per_sample;
  std::int64_t count;  // of x
  T scale;

  explicit Batch(const KernelRequest& request)
      : targets_per_sample(element_count(axes_from(request.input(1).shape, 1))),
        count(request.input(0).count()),
        scale(1 / static_cast<T>(request.input(1).count())) {}

  [[nodiscard]] Batch at(const Operands& operands) const {
    Batch bound = *this;
    bound.x = operands.in<T>(0);
    bound.dx = operands.out<T>(0);
    bound.control = operands.in<ops::StepControl>(2);
    return bound;
  }

  [[nodiscard]] __device__ std::int64_t real_targets() const { return control->samples * targets_per_sample; }

  __device__ void zero_gradient_from(std::int64_t first) const {
    if (dx == nullptr) return;
    for (std::int64_t i = first + thread_in_grid(); i < count; i += threads_in_grid()) dx[i] = 0;
  }
};

// ops::ClassMasses in device memory.
template <class T>
struct Classes {
  std::int64_t count;
  int lanes;  // the threads that share a row: a power of two
  const double* weights;
  const T* smoothed;
  const T* as_label;
  T smoothed_total;
};

template <class T>
struct Prediction {
  T top = -std::numeric_limits<T>::infinity();
  std::int64_t first = std::numeric_limits<std::int64_t>::max();

  __device__ void consider(T logit, std::int64_t c) {
    if (logit > top || (logit == top && c < first)) *this = {logit, c};
  }
};

template <class T>
__global__ void score_classes(double* sums, Batch<T> batch, const std::int32_t* labels, Classes<T> classes) {
  const std::int64_t rows = batch.real_targets();
  const unsigned lane = threadIdx.x % classes.lanes;
  const std::int64_t rows_per_block = kBlockSize / classes.lanes;
  ops::LossTotals totals;
  for (std::int64_t start = blockIdx.x * rows_per_block; start < rows; start += gridDim.x * rows_per_block) {
    // A thread past the last row has no classes, but still takes part in the shuffles.
    const std::int64_t row = start + threadIdx.x / classes.lanes;
    const std::int64_t end = row < rows ? classes.count : 0;
    const std::int64_t offset = row * classes.count;

    Prediction<T> prediction;
    for (std::int64_t c = lane; c < end; c += classes.lanes) prediction.consider(batch.x[offset + c], c);
    for (int distance = classes.lanes / 2; distance > 0; distance /= 2) {
      const T top = from_partner(prediction.top, distance);
      prediction.consider(top, from_partner(prediction.first, distance));
    }
    T odds_total = 0;
    for (std::int64_t c = lane; c < end; c += classes.lanes)
      odds_total += std::exp(batch.x[offset + c] - prediction.top);
    odds_total = sum_over_lanes(odds_total, classes.lanes);
    if (row >= rows) continue;

    const std::int32_t label = labels[row];
    if (label == math::kNoLabel) {
      for (std::int64_t c = lane; batch.dx != nullptr && c < end; c += classes.lanes) batch.dx[offset + c] = 0;
      continue;
    }
    const T label_mass = classes.as_label[label];
    const T total_mass = label_mass + classes.smoothed_total;
    const T gain = total_mass / odds_total;
    T loss = lane == 0 ? total_mass * std::log(odds_total) : 0;
    for (std::int64_t c = lane; c < end; c += classes.lanes) {
      const T gap = prediction.top - batch.x[offset + c];
      const T mass = classes.smoothed[c] + (c == label ? label_mass : 0);
      if (c == label || classes.smoothed_total > 0) loss += mass * gap;  // other logits may be -infinity
      if (batch.dx != nullptr) batch.dx[offset + c] = batch.scale * (gain * std::exp(-gap) - mass);
    }
    totals.loss += loss;
    if (lane != 0) continue;
    totals.weight += classes.weights[label];
    totals.correct += prediction.first == label ? 1 : 0;
    totals.targets += 1;
  }
  batch.zero_gradient_from(rows * classes.count);
  store_totals(totals, sums);
}

template <class T, class Function>
__global__ void score_values(double* sums, Batch<T> batch, const T* targets, Function function) {
  const std::int64_t count = batch.real_targets();
  double loss = 0;
  std::int64_t correct = 0;
  std::int64_t counted = 0;
  for_each_pack<kPackSize<T>>(count, [&]<int N>(std::int64_t at, Width<N>) {
    const auto x = load<N>(batch.x + at);
    const auto t = load<N>(targets + at);
    unrolled<N>([&](int i) {
      if (math::is_missing(t[i])) return;
      ++counted;
      loss += function.value(x[i], t[i]);
      if constexpr (std::is_same_v<Function, math::BinaryCrossEntropy>)
        correct += Function::is_correct(x[i], t[i]) ? 1 : 0;
    });
    if (batch.dx == nullptr) return;
    store_each<N>(batch.dx + at,
                  [&](int i) { return math::is_missing(t[i]) ? 0 : batch.scale * function.slope(x[i], t[i]); });
  });
  batch.zero_gradient_from(count);
  store_totals({loss, double(counted), double(correct), double(counted)}, sums);
}

__global__ void start_counts(double* counts, std::int64_t size, const ops::StepControl* control) {
  if (control->window_step > 0) return;
  for (std::int64_t i = thread_in_grid(); i < size; i += threads_in_grid()) counts[i] = 0;
}

// Whole numbers add up the same in any order. A block first tallies in shared memory if the classes fit there.
template <class T>
__global__ void tally_classes(Batch<T> batch, const std::int32_t* labels, double* counts, std::int64_t classes,
                              std::int64_t shared_size) {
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
  for (std::int64_t row = thread_in_grid(); row < batch.real_targets(); row += threads_in_grid()) {
    if (labels[row] == math::kNoLabel) continue;
    const T* logits = batch.x + row * classes;
    std::int64_t predicted = 0;
    for (std::int64_t c = 1; c < classes; ++c) predicted = logits[c] > logits[predicted] ? c : predicted;
    if (predicted == labels[row]) count(Op::kCorrect, predicted);
    count(Op::kPredicted, predicted);
    count(Op::kLabelled, labels[row]);
  }
  __syncthreads();
  for (std::int64_t i = threadIdx.x; i < shared_size; i += kBlockSize) atomicAdd(counts + i, double(of_block[i]));
}

template <class T>
KernelPointer cross_entropy(const ops::LossSettings& settings, const KernelRequest& request) {
  constexpr std::int64_t kClassesPerLane = 8;
  const std::int64_t count = ops::class_count(request.input(0).shape);
  const auto wanted_lanes = static_cast<unsigned>(std::min<std::int64_t>(ceil_div(count, kClassesPerLane), kWarpSize));
  const auto lanes = static_cast<int>(std::bit_ceil(wanted_lanes));
  const ops::ClassMasses<T> masses(settings, count);
  const GridSum<kTotals> sum(request, request.input(1).count() * lanes);
  return make_kernel(
      [count, lanes, sum, batch = Batch<T>(request), weights = Constants(request.device, masses.weights),
       smoothed = Constants(request.device, masses.smoothed), as_label = Constants(request.device, masses.as_label),
       total = masses.smoothed_total](const Operands& operands) {
        const Classes<T> classes{count, lanes, weights.get(), smoothed.get(), as_label.get(), total};
        sum(operands.workspace, operands.out<double>(1), score_classes<T>, batch.at(operands),
            operands.in<std::int32_t>(1), classes);
      },
      sum.workspace_bytes());
}

template <class T, class Function>
KernelPointer pointwise(Function function, const KernelRequest& request) {
  const Batch<T> batch(request);
  const GridSum<kTotals> sum(request, batch.count / kPackSize<T>);
  return make_kernel(
      [=](const Operands& operands) {
        sum(operands.workspace, operands.out<double>(1), score_values<T, Function>, batch.at(operands),
            operands.in<T>(1), function);
      },
      sum.workspace_bytes());
}

template <class T>
KernelPointer loss(const ops::Loss& op, const KernelRequest& request) {
  if (op.settings.kind == ops::LossKind::cross_entropy) return cross_entropy<T>(op.settings, request);
  return ops::with_pointwise_loss(op.settings, [&](auto function) { return pointwise<T>(function, request); });
}

template <class T>
KernelPointer count_classes(const ops::CountClasses& /*op*/, const KernelRequest& request) {
  constexpr std::int64_t kMostShared = 8192;
  const std::int64_t size = request.output(0).count();
  const std::int64_t shared_size = size <= kMostShared ? size : 0;
  Launch launch = launch_for(request, request.input(1).count(), kReductionBlocksPerMultiprocessor);
  launch.shared_bytes = shared_size * sizeof(unsigned);
  return make_kernel([=, batch = Batch<T>(request), start = launch_for(request, size)](const Operands& operands) {
    start(start_counts, operands.out<double>(0), size, operands.in<ops::StepControl>(2));
    launch(tally_classes<T>, batch.at(operands), operands.in<std::int32_t>(1), operands.out<double>(0),
           size / ops::CountClasses::kRows, shared_size);
  });
}

}  // namespace

void add_loss_kernels(KernelTable& table) {
  table.add<ops::Loss>(loss<float>, loss<double>);
  table.add<ops::CountClasses>(count_classes<float>, count_classes<double>);
}

}  // namespace tutti::cuda
