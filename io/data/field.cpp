#include "io/data/field.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/base/error.h"
#include "runtime/math/losses.h"

namespace tutti::io {
namespace {

// Beyond this, contiguous rows come from the operating system's cache about as well, with no wait at start.
constexpr std::size_t kLargestContiguousCache = std::size_t{1} << 30U;

}  // namespace

Field::Field(const std::string& path, FieldSpec spec)
    : dataset_(path, spec.dataset),
      spec_(std::move(spec)),
      length_(element_count(axes_from(dataset_.shape(), 1))),
      packed_scale_(dataset_.attribute("scale_factor").value_or(1)),
      packed_offset_(dataset_.attribute("add_offset").value_or(0)),
      missing_mark_(dataset_.attribute("_FillValue")) {
  const Shape stored = dataset_.shape().size() == 1 ? Shape{1} : axes_from(dataset_.shape(), 1);
  if (spec_.shape.empty()) spec_.shape = stored;
  if (element_count(spec_.shape) != length_) {
    reject("{}.shape is {}, or {} values, but a sample of {} has shape {}, or {} values. Give a shape of that size",
           spec_.key, to_string(spec_.shape), element_count(spec_.shape), label(), to_string(stored), length_);
  }
  const std::size_t channels = std::max(spec_.mean.size(), spec_.deviation.size());
  for (const auto& [name, list] : {std::pair{"mean", &spec_.mean}, {"std", &spec_.deviation}}) {
    if (list->size() != 1 && static_cast<std::int64_t>(list->size()) != spec_.shape[0]) {
      reject("{}.{} has {} values, but samples of shape {} have {} channels. Give one value, or one for each channel",
             spec_.key, name, list->size(), to_string(spec_.shape), spec_.shape[0]);
    }
    list->resize(channels, double{list->front()});
  }
  for (const double deviation : spec_.deviation) gain_.push_back(1 / deviation);
}

std::size_t Field::prepare(Communicator& communicator, std::size_t budget) {
  const RankPlace place = communicator.place();
  const std::size_t bytes = static_cast<std::size_t>(samples()) * dataset_.row_bytes();
  const bool wanted = bytes <= budget && (!dataset_.is_contiguous() || bytes <= kLargestContiguousCache);
  if (communicator.minimum(wanted ? 1 : 0) == 1) cache_ = communicator.share_on_node(bytes);

  std::size_t taken = 0;
  together(communicator, [&] {
    const std::size_t copies = bytes * static_cast<std::size_t>(place.local_ranks);
    if (cache_ != nullptr) {
      fill_cache(share_of(samples(), place.local_rank, place.local_ranks));
      taken = bytes;
    } else if (wanted && copies <= budget) {
      own_memory_.resize(bytes);
      cache_ = own_memory_.data();
      fill_cache({0, samples()});
      taken = copies;
    } else {
      own_memory_.resize(dataset_.row_bytes());
    }
  });
  return taken;
}

// Checks the rows too, so that a bad one stops the run now and not an epoch later.
void Field::fill_cache(Range rows) {
  dataset_.read(rows, cache_ + static_cast<std::size_t>(rows.begin) * dataset_.row_bytes());
  const bool always_valid =
      dataset_.element() < Element::f32 && !missing_mark_ && use_.classes == 0 && !use_.probabilities;
  if (always_valid) return;
  std::vector<std::byte> sample(sample_bytes());
  for (std::int64_t row = rows.begin; row < rows.end; ++row) load(row, sample.data());
}

void Field::load(std::int64_t row, std::byte* destination) {
  const std::byte* source = own_memory_.data();
  if (cache_ != nullptr) {
    source = cache_ + static_cast<std::size_t>(row) * dataset_.row_bytes();
  } else {
    dataset_.read({row, row + 1}, own_memory_.data());
  }
  if (use_.dtype == DType::u8) {
    std::copy_n(source, length_, destination);
    return;
  }
  with_element_type(dataset_.element(), [&]<class Stored>(Stored) {
    const auto* stored = reinterpret_cast<const Stored*>(source);
    if (missing_mark_ && std::find(stored, stored + length_, *missing_mark_) != stored + length_) {
      reject("{}, row {}: holds its _FillValue {}, which marks missing data. Fill in or remove the sample", label(),
             row, *missing_mark_);
    }
    if (use_.dtype == DType::i32) return convert_labels(stored, row, reinterpret_cast<std::int32_t*>(destination));
    with_float_type(use_.dtype, [&]<class T>(T) { convert_values(stored, row, reinterpret_cast<T*>(destination)); });
  });
}

template <class Stored>
void Field::convert_labels(const Stored* stored, std::int64_t row, std::int32_t* labels) const {
  for (std::int64_t i = 0; i < length_; ++i) {
    const double value = static_cast<double>(stored[i]) * packed_scale_ + packed_offset_;
    if (use_.ignored_class && value == static_cast<double>(*use_.ignored_class)) {
      labels[i] = math::kNoLabel;
      continue;
    }
    if (value != std::floor(value) || value < 0 || value >= static_cast<double>(use_.classes)) {
      if (!use_.ids_of_layer.empty()) {
        reject(
            "{}, row {}: holds the id {}, but layer {} (embedding) has {} rows, so ids are whole numbers from 0 to {}. "
            "Correct the id, or the layer's rows",
            label(), row, value, use_.ids_of_layer, use_.classes, use_.classes - 1);
      }
      reject(
          "{}, row {}: the label is {}, but the model has {} classes, so labels are whole numbers from 0 to {}. "
          "Correct the label, or the size of the last layer",
          label(), row, value, use_.classes, use_.classes - 1);
    }
    labels[i] = static_cast<std::int32_t>(value);
  }
}

// In doubles, so that values far from zero lose nothing before their mean is taken off.
template <class Stored, class T>
void Field::convert_values(const Stored* stored, std::int64_t row, T* values) const {
  const double scale = packed_scale_;
  const double offset = packed_offset_;
  const std::int64_t run = length_ / static_cast<std::int64_t>(spec_.mean.size());
  for (std::size_t channel = 0; channel < spec_.mean.size(); ++channel) {
    const double mean = spec_.mean[channel];
    const double gain = gain_[channel];
    const std::int64_t start = static_cast<std::int64_t>(channel) * run;
    for (std::int64_t i = start; i < start + run; ++i) {
      values[i] = static_cast<T>((static_cast<double>(stored[i]) * scale + offset - mean) * gain);
    }
  }

  const T high = use_.probabilities ? 1 : std::numeric_limits<T>::max();
  const T low = use_.probabilities ? 0 : -high;
  const auto valid = [=](T value) { return static_cast<int>(value >= low) & static_cast<int>(value <= high); };
  int all_valid = 1;  // no early exit, so that the loop vectorises
  for (std::int64_t i = 0; i < length_; ++i) all_valid &= valid(values[i]);
  if (all_valid != 0) return;
  const auto index = std::find_if_not(values, values + length_, valid) - values;
  const auto value = static_cast<double>(stored[index]);
  const char* problem = use_.probabilities ? "is not from 0 to 1" : "is too large for the run's precision";
  reject("{}, row {}: value {} of the sample is {}, which {}. Correct or remove the sample", label(), row, index,
         std::isnan(value) ? "NaN" : fmt::format("{}", value),
         std::isfinite(value) ? problem : "is not a finite number");
}

}  // namespace tutti::io
