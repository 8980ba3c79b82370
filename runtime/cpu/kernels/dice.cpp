#include "runtime/cpu/kernels/dice.h"

#include <algorithm>
#include <array>
#include <limits>

#include "runtime/cpu/threads.h"
#include "runtime/ops/loss_scale.h"
#include "runtime/ops/loss_totals.h"

// Two passes: one for each sample's sums, and one for the gradient. Threads share pieces of samples, whose cuts depend
// on the shape alone. Classes are often few, so vectors run across a tile of positions.
namespace tutti::cpu {
namespace {

using math::DiceSlope;
using math::DiceSums;
using ops::Loss;

constexpr std::int64_t kTile = 256;  // positions

// A tile's probabilities, class by class. They are 0 at a position that has no label.
template <class T>
class SoftmaxTile {
 public:
  // `scratch` has room for kTile values of each class.
  SoftmaxTile(const Operands& operands, Range positions, std::int64_t classes, std::int64_t pitch, T* scratch)
      : labels_(operands.in<std::int32_t>(Loss::kTarget) + positions.begin),
        count_(positions.size()),
        classes_(classes),
        pitch_(pitch),
        probabilities_(scratch) {
    const T* x = operands.in<T>(Loss::kOutput) + positions.begin * pitch;
    std::array<T, kTile> top;
    top.fill(-std::numeric_limits<T>::infinity());
    for_each_class([&](std::int32_t c, T* p) {
      for_positions([&](std::int64_t i) { p[i] = x[i * pitch + c]; });
      for_positions([&](std::int64_t i) {
        predicted_[i] = std::max(predicted_[i], p[i] > top[i] ? c : 0);
        top[i] = std::max(top[i], p[i]);
      });
    });
    std::array<T, kTile> total{};
    for_each_class([&](std::int32_t, T* p) {
      for_positions([&](std::int64_t i) {
        p[i] = math::decay(p[i] - top[i]);
        total[i] += p[i];
      });
    });
    for_each_class([&](std::int32_t, T* p) {
      for_positions([&](std::int64_t i) {
        const T probability = p[i] / total[i];
        p[i] = labels_[i] == math::kNoLabel ? 0 : probability;
      });
    });
  }

  void add_to(DiceSums* sums) const {
    for_each_class([&](std::int32_t c, const T* p) {
      const auto targets = sum_lanes<T>(count_, [&](std::int64_t i) { return truth(c, i); });
      sums[c] +=
          {sum_lanes<T>(count_, [&](std::int64_t i) { return p[i] * truth(c, i); }),
           sum_lanes<T>(count_, [&](std::int64_t i) { return p[i]; }) + double{targets},
           sum_lanes<T>(count_, [&](std::int64_t i) { return truth(c, i) * (predicted_[i] == c ? T(1) : T(0)); }),
           targets};
    });
  }

  // Overwrites the probabilities.
  void write_gradient(const DiceSlope<T>* slopes, T* dx) {
    std::array<T, kTile> mean_slope{};
    for_each_class([&](std::int32_t c, const T* p) {
      for_positions([&, slope = slopes[c]](std::int64_t i) { mean_slope[i] += p[i] * slope.at(truth(c, i)); });
    });
    if (pitch_ > classes_) std::fill_n(dx, count_ * pitch_, T(0));
    for_each_class([&](std::int32_t c, T* p) {
      for_positions([&, slope = slopes[c]](std::int64_t i) { p[i] *= slope.at(truth(c, i)) - mean_slope[i]; });
      for_positions([&](std::int64_t i) { dx[i * pitch_ + c] = p[i]; });
    });
  }

 private:
  [[nodiscard]] T truth(std::int32_t c, std::int64_t i) const { return labels_[i] == c ? T(1) : T(0); }

  template <class Body>
  void for_each_class(Body body) const {
    for (std::int32_t c = 0; c < classes_; ++c) body(c, probabilities_ + c * count_);
  }

  template <class Body>
  void for_positions(Body body) const {
    for_lanes(0, count_, body);
  }

  const std::int32_t* labels_;
  std::int64_t count_, classes_, pitch_;
  T* probabilities_;
  std::array<std::int32_t, kTile> predicted_{};
};

// The same for the one class of binary Dice.
template <class T>
class SigmoidTile {
 public:
  SigmoidTile(const Operands& operands, Range positions, std::int64_t /*classes*/, std::int64_t /*pitch*/, T* scratch)
      : count_(positions.size()), p_(scratch) {
    const T* x = operands.in<T>(Loss::kOutput) + positions.begin;
    const T* targets = operands.in<T>(Loss::kTarget) + positions.begin;
    for_lanes(0, count_, [&](std::int64_t i) {
      const T probability = math::Sigmoid::value(x[i]);
      const T target = targets[i];
      p_[i] = math::is_missing(target) ? 0 : probability;
      t_[i] = math::is_missing(target) ? 0 : target;
    });
    for_lanes(0, count_, [&](std::int64_t i) {
      has_target_[i] = math::is_missing(targets[i]) ? 0 : 1;
      is_correct_[i] = math::BinaryCrossEntropy::is_correct(x[i], t_[i]) ? 1 : 0;
    });
  }

  void add_to(DiceSums* sums) const {
    *sums += {sum_lanes<T>(count_, [&](std::int64_t i) { return p_[i] * t_[i]; }),
              sum_lanes<T>(count_, [&](std::int64_t i) { return p_[i] + t_[i]; }),
              sum_lanes<T>(count_, [&](std::int64_t i) { return has_target_[i] * is_correct_[i]; }),
              sum_lanes<T>(count_, [&](std::int64_t i) { return has_target_[i]; })};
  }

  void write_gradient(const DiceSlope<T>* slopes, T* dx) const {
    for_lanes(0, count_,
              [&, slope = *slopes](std::int64_t i) { dx[i] = math::Sigmoid::slope(p_[i]) * slope.at(t_[i]); });
  }

 private:
  std::int64_t count_;
  T* p_;
  std::array<T, kTile> t_, has_target_, is_correct_;
};

template <class T, class Tile>
class DiceKernel : public Kernel {
 public:
  DiceKernel(const Loss& op, const KernelRequest& request)
      : dice_(op),
        divisor_(op.divisor),
        rows_(request.input(Loss::kOutput).shape[0]),
        positions_(request.input(Loss::kTarget).count() / rows_),
        pitch_(request.input(Loss::kOutput).count() / rows_ / positions_),
        piece_length_(std::min(round_up(rows_per_thread(pitch_), kTile), positions_)),
        pieces_per_sample_(ceil_div(positions_, piece_length_)),
        scratch_stride_(spaced_apart<T>(std::min(kTile, positions_) * dice_.classes)),
        slopes_offset_(round_up(sizeof(DiceSums) * rows_ * pieces_per_sample_ * dice_.classes, kAlignment)),
        scratch_offset_(slopes_offset_ + round_up(sizeof(DiceSlope<T>) * rows_ * dice_.classes, kAlignment)) {}

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return scratch_offset_ + sizeof(T) * scratch_stride_ * thread_count();
  }

  void run(const Operands& operands) override {
    const ops::StepControl& control = *operands.in<ops::StepControl>(Loss::kControl);
    const std::int64_t samples = control.samples;
    const std::int64_t classes = dice_.classes;
    auto* sums = reinterpret_cast<DiceSums*>(operands.workspace);                         // [samples, pieces, classes]
    auto* slopes = reinterpret_cast<DiceSlope<T>*>(operands.workspace + slopes_offset_);  // [samples, classes]

    std::fill_n(sums, samples * pieces_per_sample_ * classes, DiceSums{});
    for_each_tile(operands, samples,
                  [=](Tile& tile, std::int64_t piece, Range) { tile.add_to(sums + piece * classes); });

    const double scale = ops::scale_or_one(operands.in<ops::LossScale>(Loss::kScale)) / divisor_;
    const math::SampleWeights<T> weights{operands.in<T>(Loss::kWeights), {}};
    ops::LossTotals& totals = *operands.out<ops::LossTotals>(Loss::kTotals) = {};
    for (std::int64_t sample = 0; sample < samples; ++sample) {
      DiceSums* own = sums + sample * pieces_per_sample_ * classes;
      for (std::int64_t piece = 1; piece < pieces_per_sample_; ++piece) {
        for (std::int64_t c = 0; c < classes; ++c) own[c] += own[piece * classes + c];
      }
      if (!dice_.completes(sample, own, operands.out<DiceSums>(Loss::kDiceSums), control.period_step)) continue;
      totals += dice_.score(own, weights.of(sample), scale, slopes + sample * classes);
    }

    T* dx = operands.out<T>(Loss::kGradient);
    if (dx == nullptr) return;
    for_each_tile(operands, samples, [=, this](Tile& tile, std::int64_t piece, Range positions) {
      tile.write_gradient(slopes + piece / pieces_per_sample_ * classes, dx + positions.begin * pitch_);
    });
    std::fill(dx + samples * positions_ * pitch_, dx + rows_ * positions_ * pitch_, T(0));
  }

 private:
  // body(tile, its piece, its positions in the batch). One thread takes a piece's tiles, in order.
  template <class Body>
  void for_each_tile(const Operands& operands, std::int64_t samples, Body body) const {
    parallel_pieces(
        samples * pieces_per_sample_, rows_per_thread(piece_length_ * pitch_), [&](Range pieces, int thread) {
          T* scratch = reinterpret_cast<T*>(operands.workspace + scratch_offset_) + thread * scratch_stride_;
          vectorized([&](auto) {
            for (std::int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
              for_each_piece(positions_of(piece), kTile, [&](Range positions) {
                Tile tile(operands, positions, dice_.classes, pitch_, scratch);
                body(tile, piece, positions);
              });
            }
          });
        });
  }

  [[nodiscard]] Range positions_of(std::int64_t piece) const {
    const std::int64_t sample = piece / pieces_per_sample_;
    const std::int64_t first = sample * positions_ + piece % pieces_per_sample_ * piece_length_;
    return {first, std::min(first + piece_length_, (sample + 1) * positions_)};
  }

  ops::SampleDice dice_;
  double divisor_;
  std::int64_t rows_;       // the samples and the padding
  std::int64_t positions_;  // of a sample
  std::int64_t pitch_;      // the outputs at a position
  std::int64_t piece_length_, pieces_per_sample_, scratch_stride_;
  std::size_t slopes_offset_, scratch_offset_;
};

template <class T>
KernelPointer dice_in(const Loss& op, const KernelRequest& request) {
  if (ops::takes_labels(op.settings.kind)) return std::make_unique<DiceKernel<T, SoftmaxTile<T>>>(op, request);
  return std::make_unique<DiceKernel<T, SigmoidTile<T>>>(op, request);
}

}  // namespace

KernelPointer dice(const Loss& op, const KernelRequest& request) {
  return request.dtype() == DType::f64 ? dice_in<double>(op, request) : dice_in<float>(op, request);
}

}  // namespace tutti::cpu
