#include "runtime/cuda/kernels/loss.cuh"
#include "runtime/math/exponential.h"
#include "runtime/ops/loss_totals.h"

// Each warp sums a piece of a sample, so a few large samples fill the GPU. Once the pieces are added up and the samples
// scored, a second pass writes the gradient.
namespace tutti::cuda {
namespace {

using math::DiceSlope;
using math::DiceSums;

constexpr int kPositionsPerLane = 8;
constexpr std::int64_t kPieceLength = std::int64_t{kPositionsPerLane} * kWarpSize;
constexpr int kSums = sizeof(DiceSums) / sizeof(double);

// Some terms of DiceSums, in its order.
template <class T>
using SumTerms = Pack<T, kSums>;

struct Extents {
  math::Divisor positions;  // of a sample
  math::Divisor pieces;     // of a sample
  int classes;
  int pitch;  // the outputs at a position
};

// The softmax at one position. By default, a position that has no label.
template <class T>
class SoftmaxPosition {
 public:
  using Target = std::int32_t;

  SoftmaxPosition() = default;
  __device__ SoftmaxPosition(const T* x, Target label, int classes) : x_(x), label_(label), top_(x[0]) {
    int predicted = 0;
    for (int c = 1; c < classes; ++c) {
      predicted = x[c] > top_ ? c : predicted;
      top_ = x[c] > top_ ? x[c] : top_;
    }
    T total = 0;
    for (int c = 0; c < classes; ++c) total += math::decay(x[c] - top_);
    inverse_total_ = math::quotient(T(1), total);
    is_correct_ = predicted == label;
  }

  [[nodiscard]] __device__ SumTerms<T> terms(int c) const {
    if (label_ == math::kNoLabel) return {};
    const T p = probability(c);
    return {p * truth(c), p + truth(c), is_correct_ ? truth(c) : 0, truth(c)};
  }

  __device__ void write_gradient(const DiceSlope<T>* slopes, const Extents& extents, T* dx) const {
    const int classes = label_ == math::kNoLabel ? 0 : extents.classes;
    T mean_slope = 0;
    for (int c = 0; c < classes; ++c) mean_slope += probability(c) * slopes[c].at(truth(c));
    for (int c = 0; c < classes; ++c) dx[c] = probability(c) * (slopes[c].at(truth(c)) - mean_slope);
    for (int c = classes; c < extents.pitch; ++c) dx[c] = 0;
  }

 private:
  [[nodiscard]] __device__ T probability(int c) const { return math::decay(x_[c] - top_) * inverse_total_; }
  [[nodiscard]] __device__ T truth(int c) const { return c == label_ ? 1 : 0; }

  const T* x_ = nullptr;
  Target label_ = math::kNoLabel;
  T top_ = 0;
  T inverse_total_ = 0;
  bool is_correct_ = false;
};

// The same for the one class of binary Dice.
template <class T>
class SigmoidPosition {
 public:
  using Target = T;

  SigmoidPosition() = default;
  __device__ SigmoidPosition(const T* x, Target t, int /*classes*/) : x_(*x), t_(t) {}

  [[nodiscard]] __device__ SumTerms<T> terms(int /*c*/) const {
    if (math::is_missing(t_)) return {};
    const T p = math::Sigmoid::value(x_);
    return {p * t_, p + t_, T(math::BinaryCrossEntropy::is_correct(x_, t_)), 1};
  }

  __device__ void write_gradient(const DiceSlope<T>* slopes, const Extents& /*extents*/, T* dx) const {
    *dx = math::is_missing(t_) ? 0 : math::Sigmoid::slope(math::Sigmoid::value(x_)) * slopes->at(t_);
  }

 private:
  T x_ = 0;
  T t_ = NAN;
};

// -> of_pieces [samples, classes, pieces]
template <class T, class Position>
__global__ void sum_pieces(Batch<T> batch, const typename Position::Target* targets, Extents extents,
                           DiceSums* of_pieces) {
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  const std::int64_t pieces = batch.control->samples * extents.pieces.value();
  for (std::int64_t piece = thread_in_grid() / kWarpSize; piece < pieces; piece += threads_in_grid() / kWarpSize) {
    const math::Division place = extents.pieces.divide(piece);
    const std::int64_t sample = place.quotient;
    Pack<Position, kPositionsPerLane> own;
    unrolled<kPositionsPerLane>([&](int k) {
      const std::int64_t position = place.remainder * kPieceLength + std::int64_t{k} * kWarpSize + lane;
      const std::int64_t at = sample * extents.positions.value() + position;
      if (position < extents.positions.value()) own[k] = {batch.x + at * extents.pitch, targets[at], extents.classes};
    });
    for (int c = 0; c < extents.classes; ++c) {
      SumTerms<T> sums{};
      unrolled<kPositionsPerLane>([&](int k) {
        const SumTerms<T> terms = own[k].terms(c);
        unrolled<kSums>([&](int i) { sums[i] += terms[i]; });
      });
      unrolled<kSums>([&](int i) { sums[i] = sum_over_lanes(sums[i]); });
      const std::int64_t row = sample * extents.classes + c;
      if (lane == 0) of_pieces[row * extents.pieces.value() + place.remainder] = {sums[0], sums[1], sums[2], sums[3]};
    }
  }
}

// -> of_samples [samples, classes], a block for each
__global__ void add_pieces(const ops::StepControl* control, Extents extents, const DiceSums* of_pieces,
                           DiceSums* of_samples) {
  const std::int64_t pieces = extents.pieces.value();
  for (std::int64_t row = blockIdx.x; row < control->samples * extents.classes; row += gridDim.x) {
    DiceSums own;
    for (std::int64_t piece = threadIdx.x; piece < pieces; piece += kBlockSize) own += of_pieces[row * pieces + piece];
    const auto sums = sum_over_block<kSums>({own.overlap, own.size, own.correct, own.targets});
    if (threadIdx.x == 0) of_samples[row] = {sums[0], sums[1], sums[2], sums[3]};
  }
}

template <class T>
__global__ void score_samples(double* sums, Batch<T> batch, ops::SampleDice dice, DiceSums* of_samples,
                              DiceSums* carried, DiceSlope<T>* slopes) {
  ops::LossTotals totals;
  for (std::int64_t sample = thread_in_grid(); sample < batch.control->samples; sample += threads_in_grid()) {
    if (!dice.completes(sample, of_samples + sample * dice.classes, carried, batch.control->period_step)) continue;
    const ops::LossTotals own =
        dice.score(of_samples + sample * dice.classes, batch.weights.of(sample * batch.targets_per_sample),
                   batch.gradient_scale(), slopes + sample * dice.classes);
    totals = {totals.loss + own.loss, totals.weight + own.weight, totals.correct + own.correct,
              totals.targets + own.targets};
  }
  store_totals(totals, sums);
}

template <class T, class Position>
__global__ void write_gradients(Batch<T> batch, const typename Position::Target* targets, Extents extents,
                                const DiceSlope<T>* slopes) {
  const std::int64_t positions = batch.real_targets();
  for (std::int64_t at = thread_in_grid(); at < positions; at += threads_in_grid()) {
    const Position position(batch.x + at * extents.pitch, targets[at], extents.classes);
    position.write_gradient(slopes + extents.positions.divide(at).quotient * extents.classes, extents,
                            batch.dx + at * extents.pitch);
  }
  batch.zero_gradient_from(positions * extents.pitch);
}

template <class T, class Position>
KernelPointer dice_kernel(const ops::Loss& op, const KernelRequest& request) {
  const ops::SampleDice dice(op);
  const Batch<T> unbound(op, request);
  const std::int64_t samples = request.input(0).shape[0];
  const std::int64_t positions = request.input(1).count();
  const std::int64_t pieces = ceil_div(unbound.targets_per_sample, kPieceLength);
  const Extents extents{math::Divisor(unbound.targets_per_sample), math::Divisor(pieces),
                        static_cast<int>(dice.classes), static_cast<int>(unbound.count / positions)};
  const std::int64_t rows = samples * dice.classes;

  const Launch by_piece = launch_for(request, samples * pieces * kWarpSize);
  Launch by_row = launch_for(request, rows * kBlockSize);
  by_row.shared_bytes = kBlockSumBytes<kSums>;
  const GridSum<kTotals> by_sample(request, samples);
  const Launch by_position = launch_for(request, positions);
  const auto run = [=](const Operands& operands) {
    const Batch<T> batch = unbound.at(operands);
    const auto* targets = operands.in<typename Position::Target>(ops::Loss::kTarget);
    auto* of_pieces = reinterpret_cast<DiceSums*>(operands.workspace + by_sample.workspace_bytes());
    DiceSums* of_samples = of_pieces + rows * pieces;
    auto* slopes = reinterpret_cast<DiceSlope<T>*>(of_samples + rows);
    by_piece(sum_pieces<T, Position>, batch, targets, extents, of_pieces);
    by_row(add_pieces, batch.control, extents, of_pieces, of_samples);
    by_sample(operands.workspace, operands.out<double>(ops::Loss::kTotals), score_samples<T>, batch, dice, of_samples,
              operands.out<DiceSums>(ops::Loss::kDiceSums), slopes);
    if (batch.dx != nullptr) by_position(write_gradients<T, Position>, batch, targets, extents, slopes);
  };
  return make_kernel(run,
                     by_sample.workspace_bytes() + rows * ((pieces + 1) * sizeof(DiceSums) + sizeof(DiceSlope<T>)));
}

template <class T>
KernelPointer dice_in(const ops::Loss& op, const KernelRequest& request) {
  return ops::takes_labels(op.settings.kind) ? dice_kernel<T, SoftmaxPosition<T>>(op, request)
                                             : dice_kernel<T, SigmoidPosition<T>>(op, request);
}

}  // namespace

KernelPointer dice(const ops::Loss& op, const KernelRequest& request) {
  return request.dtype() == DType::f64 ? dice_in<double>(op, request) : dice_in<float>(op, request);
}

}  // namespace tutti::cuda
