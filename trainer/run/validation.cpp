#include "trainer/run/validation.h"

#include <cmath>

#include "runtime/base/text.h"
#include "runtime/math/losses.h"
#include "runtime/ops/class_counts.h"

namespace tutti {
namespace {

constexpr std::string_view kOneOfLosses = "loss/";

double chosen_value(const StopSpec& spec, const ValidationReport& report) {
  const std::string_view name = spec.metric.name;
  if (name == "loss") return report.loss.value_or(NAN);
  if (name == "accuracy") return report.accuracy.value_or(NAN);
  if (name == "mean_iou") return report.mean_iou.value_or(NAN);
  for (const NamedLoss& loss : report.losses()) {
    if (name.starts_with(kOneOfLosses) && name.substr(kOneOfLosses.size()) == loss.name) return loss.mean.value_or(NAN);
  }
  const auto found = std::ranges::find(report.metrics, name, &NamedScore::name);
  return found != report.metrics.end() ? found->value : NAN;
}

// Takes over what a field's copy in the role of a target marks as missing.
void mark_missing(const std::byte* copy, DType dtype, std::vector<double>& targets) {
  for (std::size_t i = 0; dtype == DType::i32 && i < targets.size(); ++i) {
    if (reinterpret_cast<const std::int32_t*>(copy)[i] == math::kNoLabel) targets[i] = NAN;
  }
  if (dtype == DType::i32) return;
  with_float_type(dtype, [&]<class T>(T) {
    for (std::size_t i = 0; i < targets.size(); ++i) {
      if (std::isnan(reinterpret_cast<const T*>(copy)[i])) targets[i] = NAN;
    }
  });
}

}  // namespace

ValidationScores::ValidationScores(const ResolvedRun& run, Replica& replica, Communicator& communicator)
    : run_(run),
      replica_(replica),
      communicator_(communicator),
      class_counts_(replica.exchange().class_counts.type.count()),
      metrics_(make_metrics(run)),
      captured_sums_(2 * replica.exchange().metric_sums.size()),
      spoilt_batches_(run.comparisons.size()) {}

void ValidationScores::read_step(const io::Batch& delivered, bool is_last_tile) {
  const std::int64_t samples = delivered.positions.size();
  if (samples == 0) return;
  const Exchange& exchange = replica_.exchange();
  for (std::size_t i = 0; i < exchange.metric_sums.size(); ++i) {
    std::array<double, 2> sums{};
    replica_.download(exchange.metric_sums[i].place, std::as_writable_bytes(std::span(sums)));
    captured_sums_[2 * i] += sums[0];
    captured_sums_[2 * i + 1] += sums[1];
  }
  const auto real_rows = [&](Tensor tensor) {
    tensor.type.shape[0] = samples;
    return replica_.fetch({"", tensor.type, tensor.place, {}, {}});
  };
  for (std::size_t index = 0; index < exchange.compared.size(); ++index) {
    const auto& [output, target, weights] = exchange.compared[index];
    ComparedBatch batch{samples,           real_rows(output),
                        real_rows(target), weights ? real_rows(*weights) : std::vector<double>{},
                        is_last_tile,      delivered.wholes};
    const auto copy = std::ranges::find(run_.target_copies, run_.comparisons[index].target, &TargetCopy::field);
    if (copy != run_.target_copies.end()) {
      const std::size_t place = run_.fields.size() + static_cast<std::size_t>(copy - run_.target_copies.begin());
      mark_missing(delivered.tensors[place].get(), copy->dtype, batch.targets);
    }
    // The scores will be withheld, and NaN must not reach a sort.
    if (!std::ranges::all_of(batch.outputs, [](double value) { return std::isfinite(value); })) {
      ++spoilt_batches_[index];
      std::ranges::fill(batch.outputs, 0);
    }
    for (std::size_t metric = 0; metric < metrics_.size(); ++metric) {
      if (run_.metrics[metric].comparison == index) metrics_[metric]->add(batch);
    }
  }
}

void ValidationScores::score_metrics(std::vector<NamedScore>& scores) {
  for (std::vector<double>* sums : {&captured_sums_, &spoilt_batches_}) {
    if (!sums->empty()) communicator_.sum(sums->data(), std::ssize(*sums), DType::f64);
  }
  for (std::size_t metric = 0; metric < metrics_.size(); ++metric) {
    const std::vector<double> values = metrics_[metric]->finish(communicator_);
    const bool is_spoilt = spoilt_batches_[run_.metrics[metric].comparison] > 0;
    for (std::size_t i = 0; i < values.size(); ++i)
      scores.push_back({metrics_[metric]->names()[i], is_spoilt ? NAN : values[i], i > 0});
  }
  for (std::size_t i = 0; const io::FileGraph::Named& term : run_.spec->model.captured_metrics()) {
    const double count = captured_sums_[i + 1];
    scores.push_back(
        {term.name, count > 0 ? captured_sums_[i] / count : NAN, term.name.find('/') != std::string::npos});
    i += 2;
  }
  std::ranges::fill(captured_sums_, 0);
  std::ranges::fill(spoilt_batches_, 0);
}

void ValidationScores::score(EachLoss totals, ValidationReport& report) {
  const std::vector<LossSpec>& losses = run_.spec->losses;
  communicator_.sum(totals.data(), std::ssize(losses) * std::int64_t{sizeof(ops::LossTotals) / sizeof(double)},
                    DType::f64);
  bool has_classes = false;
  for (std::size_t index = 0; const LossSpec& loss : losses) {
    const ops::LossTotals& own = totals.at(index);
    const std::optional<double> mean = mean_loss(own);
    report.named.at(index++) = {loss.name, mean};
    if (mean) report.loss = report.loss.value_or(0) + loss.weight * *mean;
    if (!loss.settings.has_accuracy() || std::exchange(has_classes, true)) continue;
    if (own.targets > 0) report.accuracy = own.correct / own.targets;
    if (mean && loss.is_log_likelihood() && run_.fields[loss.target].sample.size() == 1)
      report.perplexity = std::exp(*mean);
  }
  report.named_count = losses.size() > 1 ? losses.size() : 0;
  report.mean_iou = mean_iou();
  score_metrics(report.metrics);
}

// Over the classes that occur, as a label or as a prediction.
std::optional<double> ValidationScores::mean_iou() {
  using Counts = ops::CountClasses;
  if (class_counts_.empty()) return std::nullopt;
  replica_.download(replica_.exchange().class_counts.place, std::as_writable_bytes(std::span(class_counts_)));
  communicator_.sum(class_counts_.data(), std::ssize(class_counts_), DType::f64);
  const std::size_t classes = class_counts_.size() / Counts::kRows;
  double sum = 0;
  double occurring = 0;
  for (std::size_t c = 0; c < classes; ++c) {
    const auto count = [&](Counts::Row row) { return class_counts_[row * classes + c]; };
    const double either = count(Counts::kPredicted) + count(Counts::kLabelled) - count(Counts::kCorrect);
    if (either == 0) continue;
    sum += count(Counts::kCorrect) / either;
    ++occurring;
  }
  return occurring > 0 ? std::optional(sum / occurring) : std::nullopt;
}

void add_extra_set(const std::string& name, const ValidationReport& extra, ValidationReport& report) {
  const auto add = [&](std::string_view score, std::optional<double> value, bool is_part) {
    if (value) report.metrics.push_back({fmt::format("{}/{}", name, score), *value, is_part});
  };
  add("loss", extra.loss.value_or(NAN), false);
  for (const NamedLoss& loss : extra.losses()) add(fmt::format("{}{}", kOneOfLosses, loss.name), loss.mean, true);
  add("accuracy", extra.accuracy, false);
  add("perplexity", extra.perplexity, false);
  add("mean_iou", extra.mean_iou, false);
  for (const NamedScore& score : extra.metrics) add(score.name, score.value, score.is_part);
}

void check_chosen_metric(const ResolvedRun& run) {
  const RunSpec& spec = *run.spec;
  if (run.validation_orders.empty()) return;
  std::vector<std::string> own{"loss", "accuracy"};
  if (run.segmentation_loss() != nullptr) own.emplace_back("mean_iou");
  for (const LossSpec& loss : spec.losses) {
    if (spec.losses.size() > 1) own.push_back(fmt::format("{}{}", kOneOfLosses, loss.name));
  }
  for (const auto& metric : make_metrics(run)) own.insert(own.end(), metric->names().begin(), metric->names().end());
  for (const io::FileGraph::Named& term : spec.model.captured_metrics()) own.push_back(term.name);
  std::vector<std::string> names = own;
  for (const auto& [set, files] : spec.data.extra_validation) {
    for (const std::string& name : own) names.push_back(fmt::format("{}/{}", set, name));
  }
  const std::string& chosen = spec.stop.metric.name;
  if (std::ranges::count(names, chosen) > 0) return;
  reject("{}: train.metric is '{}', which validation does not report. Did you mean '{}'?", spec.path, chosen,
         nearest(chosen, names));
}

bool lacks_chosen_metric(const StopSpec& spec, const ValidationReport& report) {
  return !std::isfinite(chosen_value(spec, report)) && std::isfinite(report.loss.value_or(0));
}

bool track_best(const StopSpec& spec, const ValidationReport& report, io::Progress& progress) {
  if (lacks_chosen_metric(spec, report)) return false;
  const double value = chosen_value(spec, report);
  const double gain = spec.metric.gain(value, progress.best_value);
  if (!std::isfinite(value) || (progress.best_iteration > 0 && gain <= spec.min_delta)) {
    ++progress.validations_since_best;
    return false;
  }
  progress.best_iteration = report.iteration;
  progress.best_value = value;
  progress.validations_since_best = 0;
  return true;
}

void track_plateau(const RunSpec& spec, const ValidationReport& report, io::Plateau& plateau) {
  if (spec.schedule.kind != Schedule::Kind::plateau || lacks_chosen_metric(spec.stop, report)) return;
  const PlateauRule& rule = spec.schedule.plateau;
  const double value = chosen_value(spec.stop, report);
  const double gain = spec.stop.metric.gain(value, plateau.best);
  const bool is_better =
      std::isfinite(value) && (std::isnan(plateau.best) || gain > rule.threshold * std::abs(plateau.best));
  if (is_better) plateau.best = value;
  plateau.misses = is_better || plateau.cooldown > 0 ? 0 : plateau.misses + 1;
  if (plateau.cooldown > 0) --plateau.cooldown;
  if (plateau.misses > rule.patience) plateau = {plateau.best, 0, rule.cooldown, plateau.scale * spec.schedule.gamma};
  // A cut that min_lr hides would take effect once a later job lowers that.
  if (spec.schedule.peak > 0) plateau.scale = std::max(plateau.scale, spec.schedule.floor / spec.schedule.peak);
}

}  // namespace tutti
