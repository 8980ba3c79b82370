#include <cmath>

#include "runtime/comm/collect.h"
#include "trainer/infer/scorer.h"

namespace tutti {
namespace {

// Of one output. The targets' spread is kept about their running mean, since it may be tiny beside them.
struct ErrorSums {
  double count = 0;
  double mean = 0;
  double spread = 0;
  double squared_error = 0;
  double absolute_error = 0;
  double loss = 0;
  double weight = 0;

  void add(const ErrorSums& other) {
    if (other.count == 0) return;
    const double part = other.count / (count + other.count);
    const double gap = other.mean - mean;
    spread += other.spread + gap * gap * count * part;
    mean += gap * part;
    count += other.count;
    squared_error += other.squared_error;
    absolute_error += other.absolute_error;
    loss += other.loss;
    weight += other.weight;
  }

  [[nodiscard]] ErrorScores scores() const {
    if (count == 0) return {};
    ErrorScores scores{static_cast<std::int64_t>(count), squared_error / count, absolute_error / count, std::nullopt};
    if (count > 1) scores.r2 = spread > 0 ? 1 - squared_error / spread : (squared_error == 0 ? 1 : 0);
    return scores;
  }
};

// Values that are normalised apart have units of their own.
ClassAxis output_axis(const Head& head) {
  const Normalisation& normalisation = head.normalisation;
  if (normalisation.mean.size() == 1) return head.class_axis();
  return {std::ssize(normalisation.mean), normalisation.channel_length};
}

class RegressionScorer final : public Scorer {
 public:
  explicit RegressionScorer(const Head& head) : head_(head), axis_(output_axis(head)), sums_(axis_.length) {}

  void add(const HeadBatch& batch) override {
    with_float_type(head_.dtype, [&]<class T>(T) {
      ops::with_pointwise_loss(head_.loss.settings, [&](auto loss) {
        add(std::span(reinterpret_cast<const T*>(batch.outputs.data()), batch.outputs.size() / sizeof(T)), batch, loss);
      });
    });
  }

  void finish(Communicator& communicator, LossScores& evaluation) override {
    std::vector<ErrorSums> all(sums_.size());
    collect_on_first_rank(communicator, sums_, [&](std::span<const ErrorSums> more) {
      for (std::size_t i = 0; i < all.size(); ++i) all[i].add(more[i]);
    });
    Regression& result = evaluation.regression.emplace();
    ErrorSums total;
    double r2_sum = 0;
    double r2_count = 0;
    for (const ErrorSums& sums : all) {
      total.add(sums);
      const std::optional<double> r2 = result.outputs.emplace_back(sums.scores()).r2;
      r2_sum += r2.value_or(0);
      r2_count += r2 ? 1 : 0;
    }
    static_cast<ErrorScores&>(result) = total.scores();
    result.r2 = r2_count > 0 ? std::optional(r2_sum / r2_count) : std::nullopt;
    evaluation.targets = result.targets;
    if (total.weight > 0) evaluation.loss = total.loss / total.weight;
  }

 private:
  template <class T, class Loss>
  void add(std::span<const T> outputs, const HeadBatch& batch, Loss loss) {
    const auto* targets = reinterpret_cast<const double*>(batch.targets.data());
    const Normalisation& normalisation = head_.normalisation;
    for (std::int64_t i = 0; i < std::ssize(outputs); ++i) {
      const double target = targets[i];
      if (math::is_missing(target)) continue;
      const double output = outputs[i];
      const double error = normalisation.undo(output, i) - target;
      const double weight = batch.weight(i, outputs.size());
      sums_[i / axis_.stride % axis_.length].add({1, target, 0, error * error, std::abs(error),
                                                  weight * loss.value(output, normalisation.apply(target, i)), weight});
    }
  }

  const Head& head_;
  ClassAxis axis_;
  std::vector<ErrorSums> sums_;
};

}  // namespace

std::unique_ptr<Scorer> make_regression_scorer(const Head& head) { return std::make_unique<RegressionScorer>(head); }

}  // namespace tutti
