#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "io/samples/field.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/math/losses.h"

namespace tutti::io {

void Field::convert(const StoredSample& sample, std::byte* destination) const {
  if (use_.dtype == DType::u8 && !sample.unpacked) {
    convert_bytes(sample, destination);
  } else if (spec_.one_hot) {
    convert_one_hot(sample, destination);
  } else {
    for_each_stretch(sample,
                     [&](std::span<double> values, std::int64_t first) { store(sample, values, first, destination); });
  }
  if (sample.unpacked) blank_out({std::ssize(*sample.unpacked) / (unpacked_length() / length_), length_}, destination);
  if (sample.patch != nullptr && spec_.is_scored) {
    sample.patch->for_each_foreign_run(length_, [&](Range run) { blank_out(run, destination); });
  }
}

// What a loss would score is missing. Anything else is 0, or the value that the model masks.
void Field::blank_out(Range values, std::byte* destination) const {
  if (values.size() == 0) return;
  if (use_.dtype == DType::i32) {
    std::fill_n(reinterpret_cast<std::int32_t*>(destination) + values.begin, values.size(),
                spec_.is_scored ? math::kNoLabel : static_cast<std::int32_t>(spec_.padding ? spec_.padding->value : 0));
    return;
  }
  const double blank = spec_.is_scored ? std::nan("") : (spec_.padding ? spec_.padding->value : 0);
  with_float_type(use_.dtype, [&]<class T>(T) {
    std::fill_n(reinterpret_cast<T*>(destination) + values.begin, values.size(), static_cast<T>(blank));
  });
}

void Field::check_present(const StoredSample& sample) const {
  for_each_stretch(sample, [&](std::span<const double> values, std::int64_t /*first*/) {
    for (const double value : values) {
      if (std::isnan(value) && spec_.fill.empty()) reject_missing(sample);
      if (!std::isinf(value)) continue;
      reject("{}: holds {}, which is not a finite number. Correct or remove the sample", sample.part->label(sample.row),
             value);
    }
  });
}

void Field::convert_bytes(const StoredSample& sample, std::byte* destination) const {
  sample.for_each_run([&](const std::byte* first, std::int64_t stride, std::int64_t count) {
    if (stride == 1) {
      std::memcpy(destination, first, count);
    } else {
      for (std::int64_t i = 0; i < count; ++i) destination[i] = first[i * stride];
    }
    for (std::int64_t i = 0; sample.holes != nullptr && i < count; ++i) {
      if (!sample.holes->has(first + i * stride)) continue;
      if (spec_.fill.empty()) reject_missing(sample);
      destination[i] = static_cast<std::byte>(static_cast<int>(spec_.fill[0]));
    }
    destination += count;
  });
}

std::vector<std::byte> Field::blank_sample(double value) const {
  std::vector<std::byte> sample(sample_bytes());
  if (use_.dtype == DType::u8) {
    std::ranges::fill(sample, static_cast<std::byte>(static_cast<int>(value)));
  } else if (use_.dtype == DType::i32) {
    std::fill_n(reinterpret_cast<std::int32_t*>(sample.data()), length_,
                spec_.is_target() ? math::kNoLabel
                                  : static_cast<std::int32_t>(use_.ignored_class.value_or(std::llround(value))));
  } else {
    const std::vector<double> values(length_, spec_.enters_model() ? value : std::nan(""));
    with_float_type(use_.dtype, [&]<class T>(T) { normalise(values, 0, reinterpret_cast<T*>(sample.data())); });
  }
  return sample;
}

// Only cross_entropy takes one_hot, so the labels are int32.
void Field::convert_one_hot(const StoredSample& sample, std::byte* destination) const {
  constexpr std::int32_t kUnset = std::numeric_limits<std::int32_t>::min();
  const std::int64_t count = sample.unpacked ? std::ssize(*sample.unpacked) / channels_ : length_;
  const std::span labels(reinterpret_cast<std::int32_t*>(destination), static_cast<std::size_t>(count));
  std::ranges::fill(labels, kUnset);
  const auto refuse = [&](std::string_view problem) {
    reject("{}: is not one-hot, since it has {}. Correct the label, or choose its columns with {}.select",
           sample.part->label(sample.row), problem, spec_.key);
  };
  for_each_stretch(sample, [&](std::span<double> values, std::int64_t first) {
    for (std::int64_t i = first; const double value : values) {
      const std::int64_t index = i++;
      if (value == 0 || (std::isnan(value) && !spec_.fill.empty())) continue;
      if (std::isnan(value)) reject_missing(sample);
      if (value != 1) refuse(fmt::format("the value {}", value));
      std::int32_t& label = labels[index / (channel_length_ * channels_) * channel_length_ + index % channel_length_];
      if (label != kUnset) refuse("more than one 1");
      const auto hot = static_cast<double>(index / channel_length_ % channels_);
      store_labels(sample, {&hot, 1}, &label);
    }
  });
  for (std::int32_t& label : labels) {
    if (label == kUnset && spec_.fill.empty()) refuse("no 1, and no 'fill' leaves it out of the loss");
    if (label == kUnset && use_.whole_numbers) store_labels(sample, {spec_.fill.data(), 1}, &label);
    if (label == kUnset) label = math::kNoLabel;
  }
}

void Field::fill_in(std::span<double> values, std::int64_t first) const {
  if (spec_.fill.size() == 1) {
    for (const double fill = spec_.fill[0]; double& value : values) value = std::isnan(value) ? fill : value;
    return;
  }
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (std::isnan(values[i])) values[i] = spec_.fill[(first + i) / channel_length_ % channels_];
  }
}

void Field::store(const StoredSample& sample, std::span<double> values, std::int64_t first,
                  std::byte* destination) const {
  if (!spec_.fill.empty() && !spec_.is_target()) fill_in(values, first);
  if (use_.dtype == DType::u8) {
    if (std::ranges::count_if(values, [](double value) { return std::isnan(value); }) > 0) reject_missing(sample);
    std::ranges::transform(values, reinterpret_cast<std::uint8_t*>(destination) + first,
                           [](double value) { return static_cast<std::uint8_t>(value); });
    return;
  }
  if (use_.dtype == DType::i32) {
    store_labels(sample, values, reinterpret_cast<std::int32_t*>(destination) + first);
    return;
  }
  if (spec_.padding) spec_.padding->settle(sample.part->array.record.scalar, values);
  with_float_type(use_.dtype, [&]<class T>(T) {
    T* results = reinterpret_cast<T*>(destination) + first;
    normalise(values, first, results);
    check(sample, values, first, results);
  });
}

void Field::store_labels(const StoredSample& sample, std::span<const double> values, std::int32_t* labels) const {
  if (use_.whole_numbers) return store_whole_numbers(sample, values, *use_.whole_numbers, labels);
  const auto lowest = static_cast<double>(spec_.first_class);
  const auto classes = static_cast<double>(use_.classes);
  const double ignored = use_.ignored_class ? static_cast<double>(*use_.ignored_class) : std::nan("");
  for (const double value : values) {
    const double index = value - lowest;
    if (index >= 0 && index < classes && static_cast<std::int32_t>(index) == index && value != ignored) [[likely]] {
      *labels++ = static_cast<std::int32_t>(index);
    } else if (value == ignored || (std::isnan(value) && !spec_.fill.empty())) {
      *labels++ = math::kNoLabel;
    } else if (std::isnan(value)) {
      reject_missing(sample);
    } else if (!use_.ids_of_layer.empty()) {
      reject(
          "{}: holds the id {}, but layer {} (embedding) has {} rows, so ids are whole numbers from 0 to {}. Correct "
          "the id, or the layer's rows",
          sample.part->label(sample.row), value, use_.ids_of_layer, use_.classes, use_.classes - 1);
    } else {
      reject(
          "{}: the label is {}, but the model has {} classes, so labels are whole numbers from {} to {}. Correct the "
          "label, {}.first_class, loss.ignore_class, or the size of the last layer",
          sample.part->label(sample.row), value, use_.classes, spec_.first_class, spec_.first_class + use_.classes - 1,
          spec_.key);
    }
  }
}

void Field::store_whole_numbers(const StoredSample& sample, std::span<const double> values, Range range,
                                std::int32_t* numbers) const {
  for (const double value : values) {
    const bool is_ignored = use_.ignored_class && value == static_cast<double>(*use_.ignored_class);
    const double number = is_ignored ? value : value - static_cast<double>(spec_.first_class);
    if (std::isnan(value)) reject_missing(sample);
    if (!is_ignored && (number < static_cast<double>(range.begin) || number >= static_cast<double>(range.end) ||
                        number != std::floor(number))) {
      reject("{}: holds {}, but the model takes {} for whole numbers from {} to {}. Correct the value, or the model",
             sample.part->label(sample.row), value, spec_.key, range.begin + spec_.first_class,
             range.end - 1 + spec_.first_class);
    }
    *numbers++ = static_cast<std::int32_t>(number);
  }
}

// In doubles, so that values far from zero lose nothing before their mean is taken off.
template <class T>
void Field::normalise(std::span<const double> values, std::int64_t first, T* results) const {
  const std::int64_t count = std::ssize(values);
  const std::int64_t entries = std::ssize(gain_);
  const std::int64_t run = entries == 1 ? length_ : channel_length_;
  std::int64_t channel = first / run % entries;
  for (std::int64_t i = 0, end = run - first % run; i < count; end += run) {
    const double mean = spec_.mean[channel] + static_cast<double>(spec_.first_class);
    const double gain = gain_[channel];
    for (const std::int64_t stop = std::min(end, count); i < stop; ++i) {
      results[i] = static_cast<T>((values[i] - mean) * gain);
    }
    channel = channel + 1 == entries ? 0 : channel + 1;
  }
}

template <class T>
void Field::check(const StoredSample& sample, std::span<const double> values, std::int64_t first,
                  const T* results) const {
  const T high = use_.probabilities ? 1 : std::numeric_limits<T>::max();
  const bool is_weight = spec_.role == FieldRole::weight;
  const T low = use_.probabilities || is_weight ? 0 : -high;
  const auto valid = [=](T value) { return static_cast<int>(value >= low) & static_cast<int>(value <= high); };
  int all_valid = 1;  // no early exit, so that the loop vectorises
  for (std::size_t i = 0; i < values.size(); ++i) all_valid &= valid(results[i]);
  if (all_valid != 0) return;
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (valid(results[i]) != 0 || (std::isnan(values[i]) && !spec_.fill.empty())) continue;
    if (std::isnan(values[i])) reject_missing(sample);
    const char* problem = use_.probabilities ? "is not from 0 to 1" : "is too large for the run's precision";
    if (is_weight && results[i] < 0) problem = "is a negative weight";
    reject("{}: value {} of the sample is {}, which {}. Correct or remove the sample", sample.part->label(sample.row),
           first + i, values[i], std::isfinite(values[i]) ? problem : "is not a finite number");
  }
}

void Field::reject_missing(const StoredSample& sample) const {
  const char* remedy = spec_.is_target() ? "0 to leave such targets out of the loss"
                                         : "mean, or to the value that stands in for what is missing";
  if (spec_.role == FieldRole::operand && !spec_.holds_classes) remedy = "nan if the loss deals with it, or to a value";
  const std::string place = sample.part->label(sample.row);
  bool has_hole = false;
  sample.for_each_run([&](const std::byte* first, std::int64_t stride, std::int64_t count) {
    for (std::int64_t i = 0; sample.holes != nullptr && i < count; ++i)
      has_hole |= sample.holes->has(first + i * stride);
  });
  if (has_hole) {
    reject("{}: was never written, in whole or in part, so it is missing. Complete the file, or set {}.fill to {}",
           place, spec_.key, remedy);
  }
  const Packing& packing = sample.part->array.packing;
  std::vector<std::string> marks{sample.part->array.record.scalar.is_text() ? "an empty text" : "NaN"};
  for (const std::string& text : packing.missing_texts) marks.push_back("'" + text + "'");
  if (!packing.missing_marks.empty()) {
    marks.push_back(
        fmt::format("its missing_value or _FillValue, given or netCDF's default ({})", join(packing.missing_marks)));
  }
  if (packing.has_limits()) {
    marks.push_back(fmt::format("a number outside its valid_range ({} to {})", packing.lowest, packing.highest));
  }
  reject("{}: holds {}, which marks missing data. Set {}.fill to {}", place, join(marks, " or "), spec_.key, remedy);
}

}  // namespace tutti::io
