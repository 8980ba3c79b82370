#include <cmath>
#include <numeric>
#include <utility>

#include "runtime/cpu/threads.h"
#include "runtime/ops/control.h"
#include "trainer/infer/class_counts.h"
#include "trainer/infer/scorer.h"
#include "trainer/run/metrics/roc_auc.h"

namespace tutti {
namespace {

// What both losses keep for each class, or each label, of the output.
class ClassScorer : public Scorer {
 public:
  ClassScorer(const Head& head, bool roc_auc, std::size_t memory)
      : head_(head),
        axis_(head.class_axis()),
        wants_auc_(roc_auc),
        counts_(axis_.length),
        positives_(axis_.length, static_cast<std::int64_t>(memory / 512)) {}

  bool begin_second_pass(Communicator& communicator) final {
    if (wants_auc_) positives_.share(communicator);
    return wants_auc_;
  }

  void finish(Communicator& communicator, LossScores& evaluation) final {
    communicator.sum(&totals_, sizeof totals_ / sizeof(double), DType::f64);
    communicator.sum(counts_.data(), axis_.length * std::int64_t{sizeof(ClassCount) / sizeof(double)}, DType::f64);
    evaluation.targets = static_cast<std::int64_t>(totals_.targets);
    if (totals_.weight > 0) evaluation.loss = totals_.loss / totals_.weight;
    Classification& result = evaluation.classification.emplace();
    result.accuracy = totals_.correct / totals_.targets;
    result.roc_auc_is_exact = positives_.is_exact();
    describe(communicator, result);
    average_classes(result);
  }

 protected:
  [[nodiscard]] ClassScores scores_with_auc(std::int64_t index) const {
    ClassScores scores = scores_of(counts_[index]);
    const double pairs = positives_.count(index) * counts_[index].negatives;
    if (pairs > 0) scores.roc_auc = counts_[index].wins / pairs;
    return scores;
  }

  [[nodiscard]] std::string name_of(std::int64_t index) const {
    if (index < std::ssize(head_.target.class_names)) return head_.target.class_names[index];
    return std::to_string(index + head_.target.first_class);
  }

  const Head& head_;
  ClassAxis axis_;
  bool wants_auc_;
  ops::LossTotals totals_;
  std::vector<ClassCount> counts_;
  PositiveScores positives_;

 private:
  // With all ranks' totals and counts at hand, fills in the classes and what is particular to the loss.
  virtual void describe(Communicator& communicator, Classification& result) = 0;
};

// One of the classes is true at each position, and the softmax gives the scores.
template <class T>
class SoftmaxScorer final : public ClassScorer {
 public:
  SoftmaxScorer(const Head& head, const EvaluationOptions& options, std::size_t memory)
      : ClassScorer(head, options.roc_auc, memory),
        masses_(head.loss.settings, axis_.length),
        top_k_(options.top_k),
        places_(axis_.length),
        confusion_(axis_.length),
        parts_(cpu::thread_count(), {std::vector<double>(axis_.length), std::vector<double>(axis_.length)}) {
    std::erase_if(top_k_, [&](std::int64_t k) { return k >= axis_.length; });
    std::ranges::sort(top_k_);
    top_k_.erase(std::unique(top_k_.begin(), top_k_.end()), top_k_.end());
  }

  void add(const HeadBatch& batch) override {
    const std::span<const std::int32_t> labels = labels_of(batch);
    verdicts_.resize(labels.size());
    for_each_position(batch, [&](std::int64_t position, const T* logits, std::int32_t label, Part& part) {
      verdicts_[position] = judge(logits, label, part.odds);
    });
    for (std::size_t position = 0; position < labels.size(); ++position) {
      const std::int32_t label = labels[position];
      if (label == math::kNoLabel) continue;
      const Verdict& verdict = verdicts_[position];
      const double correct = verdict.predicted == label ? 1 : 0;
      const double weight = batch.weight(position, labels.size());
      totals_ += {weight * verdict.loss, weight * masses_.weights[label], correct, 1};
      counts_[label].correct += correct;
      ++counts_[label].support;
      ++counts_[verdict.predicted].predicted;
      ++places_[verdict.place];
      confusion_.add(label, verdict.predicted);
      if (wants_auc_) positives_.add(label, verdict.probability);
    }
  }

  void add_again(const HeadBatch& batch) override {
    for_each_position(batch, [&](std::int64_t /*position*/, const T* logits, std::int32_t label, Part& part) {
      const double total = take_odds(logits, part.odds).total;
      for (std::int64_t c = 0; c < axis_.length; ++c) {
        if (c != label) part.wins[c] += positives_.wins_over(c, part.odds[c] / total);
      }
    });
    for (Part& part : parts_) {
      for (std::int64_t c = 0; c < axis_.length; ++c) counts_[c].wins += std::exchange(part.wins[c], 0);
    }
  }

 private:
  struct Part {  // a thread's
    std::vector<double> odds, wins;
  };
  struct Softmax {
    std::int64_t winner;  // the first of the largest
    double total;         // of the odds against it
  };
  struct Verdict {
    double loss, probability;
    std::int64_t predicted;
    std::int64_t place;  // of the label among the classes, from 0
  };

  static std::span<const std::int32_t> labels_of(const HeadBatch& batch) {
    return {reinterpret_cast<const std::int32_t*>(batch.targets.data()), batch.targets.size() / sizeof(std::int32_t)};
  }

  // In parallel, over those that have a label.
  template <class Body>
  void for_each_position(const HeadBatch& batch, Body body) {
    const std::span<const std::int32_t> labels = labels_of(batch);
    const T* outputs = reinterpret_cast<const T*>(batch.outputs.data());
    cpu::parallel_ranges(std::ssize(labels), cpu::rows_per_thread(axis_.length), [&](Range range, int part) {
      for (std::int64_t position = range.begin; position < range.end; ++position) {
        const std::int32_t label = labels[position];
        if (label != math::kNoLabel) body(position, outputs + axis_.offset(position), label, parts_[part]);
      }
    });
  }

  Softmax take_odds(const T* logits, std::vector<double>& odds) const {
    for (std::int64_t c = 0; c < axis_.length; ++c) odds[c] = logits[c * axis_.stride];
    const auto winner = std::ranges::max_element(odds);
    double total = 0;
    for (const double top = *winner; double& value : odds) total += value = std::exp(value - top);
    return {winner - odds.begin(), total};
  }

  Verdict judge(const T* logits, std::int32_t label, std::vector<double>& odds) const {
    const auto [winner, total] = take_odds(logits, odds);
    const double log_total = logits[winner * axis_.stride] + std::log(total);
    const T own = logits[label * axis_.stride];
    Verdict verdict{masses_.as_label[label] * (log_total - own), odds[label] / total, winner, 0};
    for (std::int64_t c = 0; c < axis_.length; ++c) {
      const T logit = logits[c * axis_.stride];
      verdict.loss += masses_.smoothed[c] * (log_total - logit);
      verdict.place += logit > own || (logit == own && c > label) ? 1 : 0;  // scikit-learn's way with ties
    }
    return verdict;
  }

  void describe(Communicator& communicator, Classification& result) override {
    for (std::int64_t c = 0; c < axis_.length; ++c) {
      counts_[c].negatives = totals_.targets - counts_[c].support;
      result.classes.emplace_back(scores_with_auc(c)).name = name_of(c);
    }
    result.confusion = confusion_.gather(communicator);
    communicator.sum(places_.data(), axis_.length, DType::f64);
    for (const std::int64_t k : top_k_) {
      result.top_k_accuracy.emplace_back(k, std::reduce(places_.begin(), places_.begin() + k) / totals_.targets);
    }
    const std::size_t axes = head_.shape.size();
    if (axes == 2 && head_.loss.is_log_likelihood()) {
      result.perplexity = std::exp(totals_.loss / totals_.weight);
    }
    if (axes > 2) result.mean_iou = mean_iou(counts_);
  }

  ops::ClassMasses<double> masses_;
  std::vector<std::int64_t> top_k_;
  std::vector<double> places_;
  ConfusionCounts confusion_;
  std::vector<Part> parts_;
  std::vector<Verdict> verdicts_;
};

// Each output is a yes or no, whose logit is its score.
template <class T>
class SigmoidScorer final : public ClassScorer {
 public:
  using ClassScorer::ClassScorer;

  void add(const HeadBatch& batch) override {
    const math::BinaryCrossEntropy loss{head_.loss.settings.positive_weight};
    for_each_target(batch, [&](std::int64_t index, double logit, double target, double weight) {
      const bool is_positive = target > 0.5;
      const bool says_yes = logit > 0;
      totals_ += {weight * loss.value(logit, target), weight, says_yes == is_positive ? 1.0 : 0.0, 1};
      ClassCount& count = counts_[index];
      ++(is_positive ? count.support : count.negatives);
      count.predicted += says_yes ? 1 : 0;
      count.correct += says_yes && is_positive ? 1 : 0;
      if (wants_auc_ && is_positive) positives_.add(index, logit);
    });
  }

  void add_again(const HeadBatch& batch) override {
    for_each_target(batch, [&](std::int64_t index, double logit, double target, double /*weight*/) {
      if (target <= 0.5) counts_[index].wins += positives_.wins_over(index, logit);
    });
  }

 private:
  template <class Body>
  void for_each_target(const HeadBatch& batch, Body body) const {
    const T* outputs = reinterpret_cast<const T*>(batch.outputs.data());
    const auto* targets = reinterpret_cast<const double*>(batch.targets.data());
    const std::int64_t count = std::ssize(batch.outputs) / std::int64_t{sizeof(T)};
    for (std::int64_t i = 0; i < count; ++i) {
      if (!math::is_missing(targets[i]))
        body(i / axis_.stride % axis_.length, outputs[i], targets[i], batch.weight(i, count));
    }
  }

  void describe(Communicator& /*communicator*/, Classification& result) override {
    result.is_multilabel = axis_.length > 1;
    if (!result.is_multilabel) return describe_as_two_classes(result);
    // Two names are those of no and yes.
    const bool has_names = axis_.length > 2 && std::ssize(head_.target.class_names) == axis_.length;
    for (std::int64_t c = 0; c < axis_.length; ++c) {
      result.classes.emplace_back(scores_with_auc(c)).name = has_names ? name_of(c) : std::to_string(c);
    }
  }

  void describe_as_two_classes(Classification& result) const {
    const ClassCount& yes = counts_[0];
    const ClassCount no{totals_.correct - yes.correct, totals_.targets - yes.predicted, yes.negatives};
    result.classes = {scores_of(no), scores_with_auc(0)};
    result.classes[0].roc_auc = result.classes[1].roc_auc;
    for (const std::int64_t label : {0, 1}) {
      result.classes[label].name = name_of(label);
      const ClassCount& count = label == 0 ? no : yes;
      for (const std::int64_t predicted : {0, 1}) {
        const double cell = predicted == label ? count.correct : count.support - count.correct;
        if (cell > 0) result.confusion.push_back({label, predicted, static_cast<std::int64_t>(cell)});
      }
    }
    if (head_.shape.size() > 2) result.mean_iou = mean_iou({no, yes});
  }
};

}  // namespace

std::unique_ptr<Scorer> make_class_scorer(const Head& head, const EvaluationOptions& options, std::size_t memory) {
  return with_float_type(head.dtype, [&]<class T>(T) -> std::unique_ptr<Scorer> {
    if (ops::takes_labels(head.loss.settings.kind)) {
      return std::make_unique<SoftmaxScorer<T>>(head, options, memory);
    }
    return std::make_unique<SigmoidScorer<T>>(head, options.roc_auc, memory);
  });
}

}  // namespace tutti
