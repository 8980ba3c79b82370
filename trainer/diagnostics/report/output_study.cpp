#include "trainer/diagnostics/report/output_study.h"

#include <cmath>

#include "runtime/base/text.h"

namespace tutti {
namespace {

using OutputKind = OutputFacts::Kind;

constexpr std::size_t kWorstInAList = 8;
constexpr std::size_t kWorstPictured = 2;
constexpr std::int64_t kCandidatesForTypical = 15;

OutputKind kind_of(const Head& head, const Shape& target) {
  if (!head.loss.settings.has_accuracy()) return OutputKind::values;
  if (element_count(target) == 1) return OutputKind::label;
  return head.shape.size() > 2 ? OutputKind::mask : OutputKind::labels;
}

template <class T>
std::span<const T> row_in(std::span<const std::byte> bytes, std::int64_t row, std::size_t length) {
  return {reinterpret_cast<const T*>(bytes.data()) + row * length, length};
}

}  // namespace

OutputStudy::OutputStudy(const InferenceModel& model, const Head& head, const io::Split& split)
    : model_(model),
      head_(head),
      split_(split),
      layout_(preview::layout_of(split.fields()[head.loss.target], split.sample_shape(head.loss.target))),
      truth_(element_count(layout_.shape)),
      prediction_(truth_.size()) {
  layout_.may_be_photo = false;
  for (std::size_t input = 0; input < model.inputs().size(); ++input) {
    input_sizes_.push_back(element_count(split.sample_shape(input)));
  }
  facts_.kind = kind_of(head, layout_.shape);
  facts_.target = head.target.name;
  if (facts_.kind != OutputKind::values) return;
  residuals_.emplace(head, layout_);
  facts_.errors_are_normalised = head.normalisation.mean.size() > 1;
  last_state_ = find_last_state(split, head.loss.target);
  last_.resize(last_state_.places.size());
  facts_.has_earlier_step = last_state_.is_earlier_step;
}

// In the units of the files.
double OutputStudy::input_at(const io::Batch& batch, std::size_t input, std::int64_t row, std::int64_t index) const {
  const std::byte* values = batch.tensors[input].get();
  const std::int64_t place = row * input_sizes_[input] + index;
  const DType dtype = split_.fields()[input].use().dtype;
  if (dtype == DType::u8) return std::to_integer<int>(values[place]);
  return with_float_type(dtype, [&]<class T>(T) {
    return model_.inputs()[input].normalisation.undo(reinterpret_cast<const T*>(values)[place], index);
  });
}

template <class T>
double OutputStudy::take_values(std::span<const T> outputs, std::span<const double> targets, const io::Batch& batch,
                                std::int64_t row) {
  std::ranges::copy(targets, truth_.begin());
  double count = 0;
  double squares = 0;
  for (std::int64_t index = 0; index < std::ssize(truth_); ++index) {
    prediction_[index] = head_.normalisation.undo(outputs[index], index);
    if (std::isnan(truth_[index])) continue;
    const double error = facts_.errors_are_normalised ? outputs[index] - head_.normalisation.apply(truth_[index], index)
                                                      : prediction_[index] - truth_[index];
    ++count;
    squares += error * error;
    holds_only_bits_ &= truth_[index] == 0 || truth_[index] == 1;
    strays_from_bits_ |= std::abs(prediction_[index] - 0.5) > 1.5;
  }
  for (std::size_t index = 0; const auto& [input, place] : last_state_.places) {
    last_[index++] = input < 0 ? NAN : input_at(batch, input, row, place);
  }
  if (residuals_) residuals_->add(truth_, prediction_, last_);
  badness_ = std::sqrt(squares / count);
  return badness_;
}

template <class T>
double OutputStudy::take_labels(std::span<const T> outputs, std::span<const std::int32_t> labels) {
  const ClassAxis axis = head_.class_axis();
  double count = 0;
  double wrong = 0;
  for (std::int64_t position = 0; const std::int32_t label : labels) {
    const T* logits = outputs.data() + axis.offset(position);
    std::int64_t winner = 0;
    for (std::int64_t each = 1; each < axis.length; ++each) {
      if (logits[each * axis.stride] > logits[winner * axis.stride]) winner = each;
    }
    const bool counts = label != math::kNoLabel;
    truth_[position] = counts ? static_cast<double>(label) : NAN;
    prediction_[position++] = static_cast<double>(winner);
    count += counts ? 1 : 0;
    wrong += counts && winner != label ? 1 : 0;
  }
  badness_ = wrong / count;
  if (facts_.kind != OutputKind::label || count == 0) return badness_;
  const double top = std::ranges::max(outputs);
  double odds = 0;
  for (const double logit : outputs) odds += std::exp(logit - top);
  const double loss = std::log(odds) + top - outputs[static_cast<std::size_t>(truth_[0])];
  badness_ = wrong * loss;
  return -std::expm1(-loss);
}

template <class T>
double OutputStudy::take_yes_or_no(std::span<const T> outputs, std::span<const double> targets) {
  double count = 0;
  double wrong = 0;
  for (std::size_t index = 0; const double target : targets) {
    truth_[index] = std::isnan(target) ? NAN : static_cast<double>(target > 0.5);
    prediction_[index] = outputs[index] > 0 ? 1 : 0;
    count += std::isnan(target) ? 0 : 1;
    wrong += std::abs(truth_[index] - prediction_[index]) == 1 ? 1 : 0;
    ++index;
  }
  badness_ = wrong / count;
  if (facts_.kind != OutputKind::label || count == 0) return badness_;
  badness_ = wrong * std::abs(outputs[0]);
  return 1 / (1 + std::exp(truth_[0] == 1 ? outputs[0] : -outputs[0]));
}

std::string OutputStudy::place_of(std::int64_t draw, std::int64_t tile) const {
  const io::Source& source = split_.fields()[head_.loss.target].source();
  const std::int64_t sample = split_.draws().sample_of(draw, 0);
  const std::int64_t row = split_.subset().row_of(sample);
  const std::size_t part = source.part_of(row);
  std::string place = source.parts()[part].label(source.variables().front().in_part(part, source.frame_of(row)));
  if (!source.patch().empty()) place += fmt::format(", patch {}", draw - split_.draws().first_draw(sample));
  if (split_.order().tiles > 1) place += fmt::format(", tile {}", tile);
  return place;
}

Example OutputStudy::draw_example(const io::Batch& batch, std::int64_t row) const {
  Example example;
  if (facts_.kind == OutputKind::labels) return example;
  std::optional<preview::Focus> focus;
  if (facts_.kind == OutputKind::mask) {
    focus = preview::find_focus(layout_, truth_);
    if (!focus) focus = preview::find_focus(layout_, prediction_);
    example.is_blank = std::ranges::none_of(truth_, [](double label) { return label > 0; });
  }
  example.truth = preview::draw(layout_, truth_, focus);
  example.prediction = preview::draw(layout_, prediction_, focus);
  if (!model_.inputs().empty() && !model_.inputs()[0].ids) {
    std::vector<double> input(input_sizes_[0]);
    for (std::int64_t index = 0; index < std::ssize(input); ++index) input[index] = input_at(batch, 0, row, index);
    example.input = preview::draw(preview::layout_of(split_.fields()[0], split_.sample_shape(0)), input, focus);
  }
  return example;
}

void OutputStudy::add(const io::Batch& batch, const HeadBatch& outputs, std::int64_t tile) {
  const bool is_pictured =
      facts_.kind == OutputKind::mask || (facts_.kind == OutputKind::values && !preview::is_listed(layout_.shape));
  const std::size_t room = is_pictured ? kWorstPictured : kWorstInAList;
  const std::int64_t period = ceil_div(split_.order().samples * split_.order().tiles, kCandidatesForTypical);
  for (std::int64_t row = 0; row < outputs.samples; ++row) {
    const double error = with_float_type(head_.dtype, [&]<class T>(T) {
      const std::span own = row_in<T>(outputs.outputs, row, element_count(head_.shape));
      if (ops::takes_labels(head_.loss.settings.kind)) {
        return take_labels(own, row_in<std::int32_t>(outputs.targets, row, truth_.size()));
      }
      const std::span targets = row_in<double>(outputs.targets, row, truth_.size());
      return facts_.kind == OutputKind::values ? take_values(own, targets, batch, row) : take_yes_or_no(own, targets);
    });
    if (std::isnan(error)) continue;
    const bool is_candidate = is_pictured && seen_++ % period == 0;
    const bool is_among_worst = badness_ > (worst_.size() < room ? 0 : worst_.back().first);
    if (!is_candidate && !is_among_worst) continue;
    Example example = draw_example(batch, row);
    example.place = place_of(outputs.first + row, tile);
    example.error = error;
    if (is_candidate) spread_.push_back(example);
    if (!is_among_worst) continue;
    const auto milder = std::ranges::find_if(worst_, [&](const auto& each) { return each.first < badness_; });
    worst_.emplace(milder, badness_, std::move(example));
    if (worst_.size() > room) worst_.pop_back();
  }
}

OutputFacts OutputStudy::facts() const {
  OutputFacts facts = facts_;
  if (residuals_) facts.quantities = residuals_->quantities();
  facts.seems_yes_or_no = holds_only_bits_ && strays_from_bits_;
  for (const auto& [badness, example] : worst_) facts.worst.push_back(example);
  std::vector<Example> candidates = spread_;
  if (!std::ranges::all_of(candidates, &Example::is_blank)) std::erase_if(candidates, std::mem_fn(&Example::is_blank));
  std::ranges::stable_sort(candidates, {}, &Example::error);
  if (!candidates.empty()) facts.typical = candidates[(candidates.size() - 1) / 2];
  return facts;
}

}  // namespace tutti
