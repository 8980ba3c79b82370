// Dice, IoU and the area under the ROC curve, of an output that holds logits.

#include <algorithm>
#include <cmath>

#include "runtime/base/text.h"
#include "trainer/run/metrics/metric.h"
#include "trainer/run/metrics/roc_auc.h"

namespace tutti {
namespace {

using ClassAxis = MetricSpec::ClassAxis;

Shape long_extents(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// With a class for each position, the target lacks the output's axis of classes.
std::optional<ClassAxis> axis_that_labels_lack(const MetricSetting& setting) {
  const Shape& shape = setting.output().sample;
  const Shape target = long_extents(setting.resolved.target_shape);
  const auto fits = [&](const Shape& rest) {
    return long_extents(rest) == target || (target.size() == 1 && element_count(rest) == target[0]);
  };
  const bool fits_first = fits(axes_from(shape, 1));
  if (fits_first != fits(Shape(shape.begin(), shape.end() - 1))) return fits_first ? ClassAxis::first : ClassAxis::last;
  // If neither fits, the shapes are rejected later.
  if (!fits_first || shape.size() > 2) return ClassAxis::first;
  // Tutti's own losses take [steps, classes].
  return setting.resolved.target.is_target() ? std::optional(ClassAxis::last) : std::nullopt;
}

// With a target for each output value, only the output's shape can tell.
std::optional<ClassAxis> axis_of_channels(const MetricSetting& setting) {
  const Shape& shape = setting.output().sample;
  if (shape.front() == 1 || (shape.size() == 2 && shape.back() == 1)) return ClassAxis::none;
  if (shape.size() == 2 || shape.back() == 1) return std::nullopt;
  // Layers give images [C, H, W], but a captured model may as well give one mask of [D, H, W].
  const bool may_be_volume =
      shape.size() == 3 && setting.run.model->is_captured() && !setting.spec.is_exclusive.value_or(false);
  return may_be_volume ? std::nullopt : std::optional(ClassAxis::first);
}

ClassAxis class_axis(const MetricSetting& setting) {
  const Shape& shape = setting.output().sample;
  if (element_count(shape) == 1) return ClassAxis::none;
  if (setting.spec.class_axis) return *setting.spec.class_axis;
  if (shape.size() == 1) return ClassAxis::last;
  const bool has_labels = element_count(setting.resolved.target_shape) != element_count(shape);
  if (const auto axis = has_labels ? axis_that_labels_lack(setting) : axis_of_channels(setting)) return *axis;
  reject(
      "{} cannot tell which axis of the output's shape {} holds the classes. Set its class_axis to 0 for the first, "
      "-1 for the last, or none for a single mask",
      setting.spec.label, to_string(shape));
}

// Reads a sample as positions, each with a logit and a truth for each class.
class ClassReader {
 public:
  explicit ClassReader(const MetricSetting& setting) : length_(element_count(setting.output().sample)) {
    const Shape& shape = setting.output().sample;
    const std::int64_t targets = element_count(setting.resolved.target_shape);
    const bool is_captured = setting.run.spec->model.gives_losses;
    const ClassAxis axis = class_axis(setting);
    if (axis != ClassAxis::none) classes_ = axis == ClassAxis::first ? shape.front() : shape.back();
    stride_ = axis == ClassAxis::first ? length_ / classes_ : 1;
    has_labels_ = classes_ > 1 && targets == length_ / classes_;
    if (!has_labels_ && targets != length_)
      setting.reject_shapes("a class for each position, or a 0 or 1 for each output value");
    const std::optional<bool> exclusive = setting.spec.is_exclusive;
    if (is_captured && !has_labels_ && classes_ > 1 && !exclusive) {
      reject("{} needs 'exclusive': true if the target is one-hot, or false if each of its {} channels is a yes or no",
             setting.spec.label, classes_);
    }
    is_exclusive_ = classes_ > 1 && exclusive.value_or(has_labels_);
    if (is_captured && has_labels_)
      ignored_ = setting.run.spec->model.file->find_field(setting.resolved.target.name)->ignored;
    logits_.resize(classes_);
    truths_.resize(classes_);
  }

  [[nodiscard]] std::int64_t classes() const { return classes_; }
  [[nodiscard]] std::int64_t positions() const { return length_ / classes_; }
  // Whether the classes compete, as under a softmax.
  [[nodiscard]] bool is_exclusive() const { return is_exclusive_; }

  // Calls visit(logits, truths) for each position that has a target. A truth is 1, 0, or NaN if it is missing.
  template <class Visit>
  void for_each_position(const ComparedBatch& batch, std::int64_t sample, Visit visit) {
    for (std::int64_t position = 0; position < positions(); ++position) {
      const std::int64_t first = sample * length_ + position / stride_ * classes_ * stride_ + position % stride_;
      for (std::int64_t c = 0; c < classes_; ++c) logits_[c] = batch.outputs[first + c * stride_];
      if (has_labels_ ? read_label(batch.targets[sample * positions() + position]) : read_truths(&batch.targets[first]))
        visit(std::span<const double>(logits_), std::span<const double>(truths_));
    }
  }

 private:
  bool read_label(double label) {
    if (std::isnan(label) || label < 0 || label >= static_cast<double>(classes_) ||
        static_cast<std::int64_t>(label) == ignored_)
      return false;
    std::ranges::fill(truths_, 0);
    truths_[static_cast<std::size_t>(label)] = 1;
    return true;
  }

  bool read_truths(const double* targets) {
    for (std::int64_t c = 0; c < classes_; ++c) truths_[c] = targets[c * stride_];
    const auto is_missing = [](double truth) { return std::isnan(truth) || truth < 0 || truth > 1; };
    if (is_exclusive_) {
      return std::ranges::none_of(truths_, is_missing) &&
             read_label(static_cast<double>(std::ranges::max_element(truths_) - truths_.begin()));
    }
    for (double& truth : truths_) truth = is_missing(truth) ? NAN : std::round(truth);
    return true;
  }

  std::int64_t length_;  // of a sample's output
  std::int64_t classes_ = 1;
  std::int64_t stride_ = 1;
  bool has_labels_ = false;
  bool is_exclusive_ = false;
  std::optional<std::int64_t> ignored_;
  std::vector<double> logits_, truths_;
};

// The metric's own, and then one for each class from `first` on, unless there is only one.
std::vector<std::string> names_by_class(const MetricSetting& setting, std::int64_t first, std::int64_t classes) {
  constexpr std::int64_t kMostClasses = 4096;
  if (classes > kMostClasses) reject("{} has {} classes, of at most {}", setting.spec.label, classes, kMostClasses);
  const io::FieldSpec& target = setting.resolved.target;
  std::vector<std::string> names{setting.spec.name};
  for (std::int64_t c = first; c < classes && classes > 1; ++c) {
    const bool has_name = c < std::ssize(target.class_names);
    names.push_back(setting.spec.name + "/" +
                    (has_name ? target.class_names[c] : std::to_string(c + target.first_class)));
  }
  return names;
}

// As MONAI's DiceMetric and MeanIoU: a score for each sample and each class that its target has.
class OverlapMetric final : public MeanMetric {
 public:
  explicit OverlapMetric(const MetricSetting& setting)
      : reader_(setting),
        is_dice_(setting.spec.kind == MetricSpec::Kind::dice),
        first_(setting.spec.includes_background || reader_.classes() == 1 ? 0 : 1) {
    if (reader_.positions() == 1)
      setting.reject_shapes("a class for each pixel or time step, or 'class_axis: none' for a single mask");
    names_ = names_by_class(setting, first_, reader_.classes());
  }

 private:
  enum Count : std::uint8_t { kBoth, kPredicted, kLabelled, kCounts };  // for each class

  [[nodiscard]] std::int64_t sums_per_sample() const override { return reader_.classes() * kCounts; }

  void add_tile(const ComparedBatch& batch, std::int64_t row, double* sums) override {
    reader_.for_each_position(batch, row, [&](std::span<const double> logits, std::span<const double> truths) {
      const std::int64_t top = std::ranges::max_element(logits) - logits.begin();
      for (std::int64_t c = 0; c < reader_.classes(); ++c) {
        if (std::isnan(truths[c])) continue;
        const double predicted = (reader_.is_exclusive() ? c == top : logits[c] > 0) ? 1 : 0;
        sums[c * kCounts + kBoth] += predicted * truths[c];
        sums[c * kCounts + kPredicted] += predicted;
        sums[c * kCounts + kLabelled] += truths[c];
      }
    });
  }

  void count_sample(const double* sums) override {
    double sum = 0;
    double present = 0;
    for (std::int64_t c = first_; c < reader_.classes(); ++c) {
      const double both = sums[c * kCounts + kBoth];
      const double predicted = sums[c * kCounts + kPredicted];
      const double labelled = sums[c * kCounts + kLabelled];
      if (labelled == 0) continue;
      const double score = is_dice_ ? 2 * both / (predicted + labelled) : both / (predicted + labelled - both);
      if (names_.size() > 1) count(1 + c - first_, score, 1);
      sum += score;
      ++present;
    }
    if (present > 0) count(0, sum / present, 1);
  }

  ClassReader reader_;
  bool is_dice_;
  std::int64_t first_;
};

// Each class against the rest. It keeps all scores, so that one pass gives the exact area.
class RocAucMetric final : public Metric {
 public:
  explicit RocAucMetric(const MetricSetting& setting) : reader_(setting), negatives_(reader_.classes()) {
    names_ = names_by_class(setting, 0, reader_.classes());
    for (const io::BatchOrder& order : setting.run.validation_orders) {
      const double scores = static_cast<double>(order.samples * order.tiles) *
                            static_cast<double>(element_count(setting.output().sample));
      if (scores <= kMostScores) continue;
      reject("{} would keep {:.3g} scores, of at most {}. Validate on fewer samples, or leave it to tutti evaluate",
             setting.spec.label, scores, format_count(kMostScores));
    }
  }

  void add(const ComparedBatch& batch) override {
    for (std::int64_t sample = 0; sample < batch.samples; ++sample) {
      reader_.for_each_position(batch, sample, [&](std::span<const double> logits, std::span<const double> truths) {
        // The logarithm of a probability has the same order.
        const double shift = reader_.is_exclusive() ? log_sum_of_exponentials(logits) : 0;
        for (std::int64_t c = 0; c < reader_.classes(); ++c) {
          if (truths[c] == 1) positives_.add(c, logits[c] - shift);
          if (truths[c] == 0) negatives_[c].push_back(logits[c] - shift);
        }
      });
    }
  }

  std::vector<double> finish(Communicator& communicator) override {
    const std::int64_t classes = reader_.classes();
    positives_.share(communicator);
    std::vector<double> sums(2 * classes);
    for (std::int64_t c = 0; c < classes; ++c) {
      for (const double score : negatives_[c]) sums[2 * c] += positives_.wins_over(c, score);
      sums[2 * c + 1] = positives_.count(c) * static_cast<double>(negatives_[c].size());
      negatives_[c].clear();
    }
    positives_ = PositiveScores(classes, kMostScores);
    communicator.sum(sums.data(), std::ssize(sums), DType::f64);
    std::vector<double> values{0};
    double defined = 0;
    for (std::int64_t c = 0; c < classes; ++c) {
      values.push_back(sums[2 * c + 1] > 0 ? sums[2 * c] / sums[2 * c + 1] : NAN);
      if (std::isnan(values.back())) continue;
      values[0] += values.back();
      ++defined;
    }
    values[0] = defined > 0 ? values[0] / defined : NAN;
    values.resize(names_.size());
    return values;
  }

 private:
  static constexpr std::int64_t kMostScores = std::int64_t{1} << 26;

  static double log_sum_of_exponentials(std::span<const double> logits) {
    const double top = std::ranges::max(logits);
    double sum = 0;
    for (const double logit : logits) sum += std::exp(logit - top);
    return top + std::log(sum);
  }

  ClassReader reader_;
  PositiveScores positives_{reader_.classes(), kMostScores};
  std::vector<std::vector<double>> negatives_;  // by class
};

}  // namespace

std::unique_ptr<Metric> make_class_metric(const MetricSetting& setting) {
  if (setting.spec.kind == MetricSpec::Kind::roc_auc) return std::make_unique<RocAucMetric>(setting);
  return std::make_unique<OverlapMetric>(setting);
}

}  // namespace tutti
