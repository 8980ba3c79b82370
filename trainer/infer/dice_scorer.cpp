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
    probabilities_.resize(length);
    for (std::int64_t sample = 0; sample < batch.samples; ++sample) {
      head_.finish(&batch.outputs[sample * length * size_of(head_.dtype)], 1, true, DType::f64, probabilities_.data());
      const std::optional<double> loss = loss_of(&batch.targets[sample * batch.targets.size() / batch.samples]);
      const double weight = loss ? batch.weight(sample, batch.samples) : 0;
      totals_ += {weight * loss.value_or(0), weight};
    }
  }

  bool begin_second_pass(Communicator& communicator) override { return classes_->begin_second_pass(communicator); }
  void add_again(const HeadBatch& batch) override { classes_->add_again(batch); }

  void finish(Communicator& communicator, LossScores& scores) override {
    classes_->finish(communicator, scores);
    communicator.sum(&totals_, sizeof totals_ / sizeof(double), DType::f64);
    scores.loss = mean_loss(totals_);
  }

 private:
  // Of the sample whose probabilities are at hand. Absent if it has no target.
  [[nodiscard]] std::optional<double> loss_of(const std::byte* targets) const {
    const ops::LossSettings& settings = head_.loss.settings;
    const ClassAxis axis = head_.class_axis();
    const bool has_labels = ops::takes_labels(settings.kind);
    std::vector<double> overlaps(axis.length);
    std::vector<double> sizes(axis.length);
    bool has_target = false;
    for (std::int64_t position = 0; position < std::ssize(probabilities_) / axis.length; ++position) {
      const double target = has_labels ? reinterpret_cast<const std::int32_t*>(targets)[position]
                                       : reinterpret_cast<const double*>(targets)[position];
      if (has_labels ? target == math::kNoLabel : math::is_missing(target)) continue;
      has_target = true;
      for (std::int64_t c = 0; c < axis.length; ++c) {
        const double probability = probabilities_[axis.offset(position) + c * axis.stride];
        const double truth = has_labels ? static_cast<double>(target == static_cast<double>(c)) : target;
        overlaps[c] += probability * truth;
        sizes[c] += probability + truth;
      }
    }
    const std::int64_t first = settings.dice_skips_background ? 1 : 0;
    double sum = 0;
    for (std::int64_t c = first; c < axis.length; ++c) {
      sum += 1 - (2 * overlaps[c] + settings.dice_smoothing) / (sizes[c] + settings.dice_smoothing);
    }
    return has_target ? std::optional(sum / static_cast<double>(axis.length - first)) : std::nullopt;
  }

  const Head& head_;
  std::unique_ptr<Scorer> classes_;
  std::vector<double> probabilities_;
  ops::LossTotals totals_;
};

}  // namespace

std::unique_ptr<Scorer> make_dice_scorer(const Head& head, std::unique_ptr<Scorer> classes) {
  return std::make_unique<DiceScorer>(head, std::move(classes));
}

}  // namespace tutti
