#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "runtime/base/error.h"
#include "runtime/base/range.h"
#include "trainer/infer/inference_model.h"

namespace tutti {

// Turns a caller's values into a replica's input, and rejects those that training would have rejected in a file.
class RawSamples {
 public:
  RawSamples(const InferenceModel::Input& input, DType dtype)
      : input_(input), dtype_(dtype), length_(element_count(input.sample)) {}

  // `values` are those of the whole call, and the first of `samples` goes to `destination`.
  template <class Raw>
  void convert(const Raw* values, Range samples, std::byte* destination) const {
    const Range range{samples.begin * length_, samples.end * length_};
    if (const std::optional<IdRange>& ids = input_.ids) {
      copy_ids(values, range, *ids, reinterpret_cast<std::int32_t*>(destination));
    } else {
      with_float_type(dtype_, [&]<class T>(T) { normalise(values, range, reinterpret_cast<T*>(destination)); });
    }
  }

 private:
  template <class Raw>
  [[nodiscard]] double filled(Raw raw, std::int64_t index) const {
    const Normalisation& scale = input_.normalisation;
    const auto value = static_cast<double>(raw);
    return std::isnan(value) && !scale.fill.empty() ? scale.fill[scale.channel(index)] : value;
  }

  template <class Raw>
  void copy_ids(const Raw* values, Range range, const IdRange& table, std::int32_t* ids) const {
    constexpr double kFirstAmbiguousFloat = 0x1p24;
    for (std::int64_t i = range.begin; i < range.end; ++i) {
      const double id = filled(values[i], i);
      if (id < static_cast<double>(table.lowest) || id >= static_cast<double>(table.rows) ||
          id != std::floor(id)) {  // as NaN is
        if (table.layer.empty()) {
          reject("sample {} holds {}, but '{}' takes whole numbers from {} to {}", i / length_, values[i], input_.name,
                 table.lowest, table.rows - 1);
        }
        reject("sample {} holds the id {}, but layer {} (embedding) has {} rows, so ids are whole numbers from 0 to {}",
               i / length_, values[i], table.layer, table.rows, table.rows - 1);
      }
      if (std::is_same_v<Raw, float> && id >= kFirstAmbiguousFloat) {
        reject("sample {} holds the id {}, which a float may have rounded. Pass ids as std::int64_t", i / length_, id);
      }
      *ids++ = static_cast<std::int32_t>(id);
    }
  }

  template <class Raw, class T>
  void normalise(const Raw* values, Range range, T* results) const {
    const Normalisation& scale = input_.normalisation;
    const std::int64_t run = scale.mean.size() == 1 ? length_ : scale.channel_length;
    const auto is_finite = [](T value) { return std::abs(value) <= std::numeric_limits<T>::max(); };
    for (std::int64_t first = range.begin; first < range.end; first += run, results += run) {
      const double mean = scale.mean[scale.channel(first)];
      const double gain = 1 / scale.deviation[scale.channel(first)];
      int all_finite = 1;  // no early exit, so that the loop vectorises
      for (std::int64_t i = 0; i < run; ++i) {
        results[i] = static_cast<T>((static_cast<double>(values[first + i]) - mean) * gain);
        all_finite &= static_cast<int>(is_finite(results[i]));
      }
      for (std::int64_t i = 0; all_finite == 0 && i < run; ++i) {
        const double value = filled(values[first + i], first + i);
        results[i] = static_cast<T>((value - mean) * gain);
        if (is_finite(results[i])) continue;
        reject("value {} of sample {} is {}, which is {}, in '{}'", (first + i) % length_, first / length_, value,
               std::isfinite(value) ? "too large for the run's precision" : "not a finite number", input_.name);
      }
      if (const std::optional<io::PaddingMark>& padding = input_.field.padding) {
        const auto stored = static_cast<double>(
            static_cast<std::conditional_t<std::is_same_v<Raw, float>, float, double>>(padding->value));
        for (std::int64_t i = 0; i < run; ++i)
          results[i] = static_cast<T>(padding->settled(filled(values[first + i], first + i), stored));
      }
    }
  }

  const InferenceModel::Input& input_;
  DType dtype_;
  std::int64_t length_;
};

}  // namespace tutti
