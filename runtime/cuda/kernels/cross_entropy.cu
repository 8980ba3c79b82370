#include <bit>
#include <limits>

#include "runtime/cuda/kernels/loss.cuh"
#include "runtime/math/exponential.h"

// A team of threads reads a row twice: for its softmax, and to write its gradient. The second time it is in the cache.
namespace tutti::cuda {
namespace {

// Few, so that a large vocabulary's rows stay in the cache between their two passes.
constexpr int kBlocksPerMultiprocessor = 2;
constexpr int kAhead = 8;  // the packs that a thread loads before it uses the first

// ops::ClassMasses in device memory.
template <class T>
struct Classes {
  int count;
  int pitch;  // of a row, with the padding
  int lanes;  // in a team: a power of two up to a warp, or else the block
  const double* weights;
  const T* smoothed;
  const T* as_label;
  T smoothed_total;
};

// Of some of a row's logits.
template <class T>
struct Softmax {
  Wide<T> top = std::numeric_limits<Wide<T>>::lowest();
  Wide<T> total = 0;                            // of exp(logit - top)
  int first = std::numeric_limits<int>::max();  // class with the top logit

  __device__ void merge(const Softmax& other) {
    const bool is_beaten = other.top > top || (other.top == top && other.first < first);
    const Softmax winner = is_beaten ? other : *this;
    const Softmax loser = is_beaten ? *this : other;
    *this = {winner.top, winner.total + loser.total * math::decay(loser.top - winner.top), winner.first};
  }

  // Classes must come in rising order.
  template <int N>
  __device__ __forceinline__ void add(int start, const Pack<Wide<T>, N>& logits) {
    Wide<T> highest = logits[0];
    unrolled<N>([&](int i) { highest = std::fmax(highest, logits[i]); });
    if (highest > top) {
      total *= math::decay(top - highest);
      top = highest;
      unrolled<N>([&](int i) { first = logits[N - 1 - i] == top ? start + N - 1 - i : first; });
    }
    unrolled<N>([&](int i) { total += math::decay(logits[i] - top); });
  }

  __device__ void merge_over_team(int lanes) {
    for (int distance = (lanes < kWarpSize ? lanes : kWarpSize) / 2; distance > 0; distance /= 2) {
      merge({from_partner(top, distance), from_partner(total, distance), from_partner(first, distance)});
    }
    if (lanes <= kWarpSize) return;
    auto* of_warps = shared_memory<Softmax>();
    if (threadIdx.x % kWarpSize == 0) of_warps[threadIdx.x / kWarpSize] = *this;
    __syncthreads();
    *this = of_warps[0];
    for (int warp = 1; warp < kWarpsPerBlock; ++warp) merge(of_warps[warp]);
    __syncthreads();
  }
};

// body(first class, logits) for this thread's packs of a row. The padding reads as -infinity.
template <int N, class T, class Body>
__device__ __forceinline__ void for_each_logits(const T* row, const Classes<Wide<T>>& classes, Body body) {
  const int step = classes.lanes * N;
  for (int start = static_cast<int>(threadIdx.x % classes.lanes) * N; start < classes.pitch; start += kAhead * step) {
    Pack<RawPack<T, N>, kAhead> packs{};
    unrolled<kAhead>([&](int k) {
      if (start + k * step < classes.pitch) packs[k] = RawPack<T, N>::at(row + start + k * step);
    });
    unrolled<kAhead>([&](int k) {
      const int first = start + k * step;
      if (first >= classes.pitch) return;
      auto logits = packs[k].widened();
      if (first + N > classes.count) {
        unrolled<N>([&](int i) { logits[i] = first + i < classes.count ? logits[i] : -INFINITY; });
      }
      body(first, logits);
    });
  }
}

template <class T, int N>
__global__ __launch_bounds__(kBlockSize, kBlocksPerMultiprocessor) void score_classes(double* sums, Batch<T> batch,
                                                                                      const std::int32_t* labels,
                                                                                      Classes<Wide<T>> classes) {
  using W = Wide<T>;
  const std::int64_t rows = batch.real_targets();
  const W unweighted_scale = batch.gradient_scale();
  const bool leads = threadIdx.x % classes.lanes == 0;
  const std::int64_t rows_per_block = kBlockSize / classes.lanes;
  ops::LossTotals totals;
  for (std::int64_t start = blockIdx.x * rows_per_block; start < rows; start += gridDim.x * rows_per_block) {
    // A thread past the last row has no classes, but still takes part in the merge.
    const std::int64_t row = start + threadIdx.x / classes.lanes;
    const T* x = batch.x + (row < rows ? row * classes.pitch : 0);
    Softmax<T> softmax;
    if (row < rows) {
      for_each_logits<N>(x, classes, [&](int first, const auto& logits) { softmax.template add<N>(first, logits); });
    }
    softmax.merge_over_team(classes.lanes);
    if (row >= rows) continue;

    T* dx = batch.dx == nullptr ? nullptr : batch.dx + row * classes.pitch;
    const std::int32_t label = labels[row];
    const W weight = batch.weights.of(row);
    if (label == math::kNoLabel || math::is_missing(weight)) {
      for (int c = static_cast<int>(threadIdx.x % classes.lanes) * N; dx != nullptr && c < classes.pitch;
           c += classes.lanes * N) {
        store<N>(dx + c, {});
      }
      continue;
    }
    const W scale = unweighted_scale * weight;
    const W label_mass = classes.as_label[label];
    const W total_mass = label_mass + classes.smoothed_total;
    const W gain = scale * total_mass / softmax.total;
    W loss = leads ? total_mass * std::log(softmax.total) : 0;
    for_each_logits<N>(x, classes, [&](int first, const auto& logits) {
      Pack<W, N> gradients;
      unrolled<N>([&](int i) { gradients[i] = gain * math::decay(logits[i] - softmax.top); });
      if (classes.smoothed_total > 0 || (label >= first && label < first + N)) {
        const auto smoothed = load<N>(classes.smoothed + first);
        unrolled<N>([&](int i) {
          const W mass = smoothed[i] + (first + i == label ? label_mass : 0);
          if (mass > 0) loss += mass * (softmax.top - logits[i]);  // other logits may be -infinity
          gradients[i] -= scale * mass;
        });
      }
      if (dx != nullptr) store<N>(dx + first, gradients);
    });
    totals.loss += math::weighted(loss, weight);
    if (!leads) continue;
    totals.weight += classes.weights[label] * weight;
    totals.correct += softmax.first == label ? 1 : 0;
    totals.targets += 1;
  }
  batch.zero_gradient_from(rows * classes.pitch);
  store_totals(totals, sums);
}

template <class T, int N>
KernelPointer in_packs(const ops::Loss& op, const KernelRequest& request, int pitch) {
  using W = Wide<T>;
  static_assert(sizeof(Softmax<T>) * kWarpsPerBlock <= kBlockSumBytes<kTotals>);
  const auto wanted_lanes = static_cast<int>(std::bit_ceil(static_cast<unsigned>(ceil_div(pitch / N, 4))));
  const int lanes = wanted_lanes >= kBlockSize ? kBlockSize : std::min(wanted_lanes, kWarpSize);
  ops::ClassMasses<W> masses(op.settings, op.classes);
  masses.smoothed.resize(pitch);
  const GridSum<kTotals> sum(request, request.input(1).count() * lanes, kBlocksPerMultiprocessor);
  return make_kernel(
      [pitch, lanes, sum, count = static_cast<int>(op.classes), batch = Batch<T>(op, request),
       weights = Constants(request.device, masses.weights), smoothed = Constants(request.device, masses.smoothed),
       as_label = Constants(request.device, masses.as_label), total = masses.smoothed_total](const Operands& operands) {
        const Classes<W> classes{count, pitch, lanes, weights.get(), smoothed.get(), as_label.get(), total};
        sum(operands.workspace, operands.out<double>(1), score_classes<T, N>, batch.at(operands),
            operands.in<std::int32_t>(1), classes);
      },
      sum.workspace_bytes());
}

}  // namespace

KernelPointer cross_entropy(const ops::Loss& op, const KernelRequest& request) {
  const std::int64_t pitch = ops::class_count(request.input(0).shape);
  if (pitch > std::numeric_limits<int>::max() / 2) return nullptr;
  return math::with_stored_float_type(request.dtype(), [&]<class T>(T) {
    return with_pack_width<T>(pitch,
                              [&]<int N>(Width<N>) { return in_packs<T, N>(op, request, static_cast<int>(pitch)); });
  });
}

}  // namespace tutti::cuda
