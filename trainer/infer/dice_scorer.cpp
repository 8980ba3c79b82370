#include "runtime/ops/loss_totals.h"
#include "trainer/infer/scorer.h"
#include "trainer/run/listeners/listener.h"

namespace tutti {
namespace {

class DiceScorer final : public Scorer {
 public:
  DiceScorer(const Head& head, std::unique_ptr<Scorer> classes) : head_(head), classes_(std::move(classes)) {}

  void add(const HeadBatch& batch) override {
    classes_->add(batch);
    const std::int64_t length = element_count(head_.shape);
    const std::int64_t classes = head_.class_axis().length;
    probabilities_.resize(length);
    sums_.resize(batch.samples * classes);
    std::vector<math::DiceSlope<double>> unused(classes);
    for (std::int64_t sample = 0; sample < batch.samples; ++sample) {
      head_.finish(&batch.outputs[sample * length * size_of(head_.dtype)], 1, true, DType::f64, probabilities_.data());
      math::DiceSums* own = &sums_[sample * classes];
      add_positions(&batch.targets[sample * batch.targets.size() / batch.samples], own);
      if (batch.is_last_tile) totals_ += dice_.score(own, batch.weight(sample, batch.samples), 0, unused.data());
    }
    if (batch.is_last_tile) sums_.clear();
  }

  bool begin_second_pass(Communicator& communicator) override { return classes_->begin_second_pass(communicator); }
  void add_again(const HeadBatch& batch) override { classes_->add_again(batch); }

  void finish(Communicator& communicator, LossScores& scores) override {
    classes_->finish(communicator, scores);
    communicator.sum(&totals_, sizeof totals_ / sizeof(double), DType::f64);
    scores.loss = mean_loss(totals_);
  }

 private:
  // Of the sample whose probabilities are at hand.
  void add_positions(const std::byte* targets, math::DiceSums* sums) const {
    const ClassAxis axis = head_.class_axis();
    const bool has_labels = ops::takes_labels(head_.loss.settings.kind);
    for (std::int64_t position = 0; position < std::ssize(probabilities_) / axis.length; ++position) {
      const double target = has_labels ? reinterpret_cast<const std::int32_t*>(targets)[position]
                                       : reinterpret_cast<const double*>(targets)[position];
      if (has_labels ? target == math::kNoLabel : math::is_missing(target)) continue;
      for (std::int64_t c = 0; c < axis.length; ++c) {
        const double probability = probabilities_[axis.offset(position) + c * axis.stride];
        const double truth = has_labels ? static_cast<double>(target == static_cast<double>(c)) : target;
        sums[c] += {probability * truth, probability + truth, 0, has_labels ? truth : 1};
      }
    }
  }

  const Head& head_;
  std::unique_ptr<Scorer> classes_;
  ops::SampleDice dice_{ops::Loss(head_.loss.settings, head_.class_axis().length, 1)};
  std::vector<double> probabilities_;
  std::vector<math::DiceSums> sums_;  // [samples, classes], over the tiles so far
  ops::LossTotals totals_;
};

}  // namespace

std::unique_ptr<Scorer> make_dice_scorer(const Head& head, std::unique_ptr<Scorer> classes) {
  return std::make_unique<DiceScorer>(head, std::move(classes));
}

}  // namespace tutti
