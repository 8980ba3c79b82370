#pragma once

#include <algorithm>
#include <array>
#include <numeric>

#include "runtime/base/shape.h"
#include "runtime/cpu/line_vector.h"
#include "runtime/cpu/partial_sums.h"

namespace tutti::cpu {

// Works on a [rows, channels] matrix in strips of several rows, so that loops are long and a whole number of vectors
// even for 3 or 17 channels. Per-channel constants are repeated to a strip's width. Callbacks get a value's index in
// the matrix and its index in the strip.
template <class T>
class ChannelStrips {
 public:
  using Pair = std::array<T, 2>;

  // Without `threaded`, it works on the calling thread alone.
  explicit ChannelStrips(std::int64_t channels, bool threaded = true)
      : channels_(channels),
        width_(channels >= kLeastWidth ? channels : round_up(kLeastWidth, std::lcm<std::int64_t>(channels, 16))),
        grain_(threaded ? rows_per_thread(width_) : kMaxElements),
        part_stride_(threaded ? spaced_apart<T>(2 * width_) : 2 * width_),
        partials_(static_cast<std::size_t>(part_stride_ * (threaded ? thread_count() : 1))),
        totals_(partials_.size()) {}

  [[nodiscard]] LineVector<T> make_constants() const { return LineVector<T>(static_cast<std::size_t>(width_)); }

  void set(LineVector<T>& constants, std::int64_t channel, double value) const {
    for (std::int64_t j = channel; j < width_; j += channels_) constants[static_cast<std::size_t>(j)] = T(value);
  }

  // body(index, strip_index) for each value of the first `rows` rows.
  template <class Body>
  void for_each(std::int64_t rows, Body body) const {
    const std::int64_t width = width_;
    const std::int64_t count = rows * channels_;
    for_each_row(ceil_div(count, width), grain_, [=](std::int64_t strip) {
      const std::int64_t start = strip * width;
      for_lanes(0, std::min(width, count - start), [&](std::int64_t j) { body(start + j, j); });
    });
  }

  // Adds up the pairs that terms(index, strip_index) gives, and calls done(channel, first sum, second sum).
  template <class Terms, class Done>
  void sum(std::int64_t rows, Terms terms, Done done) {
    const std::int64_t width = width_;
    const std::int64_t count = rows * channels_;
    const int parts = parallel_ranges(ceil_div(count, width), grain_, [&](Range strips, int part) {
      T* partial = partials_.data() + part_stride_ * part;
      double* total = totals_.data() + part_stride_ * part;
      vectorized([=](auto) {
        std::fill_n(total, 2 * width, 0.0);
        for (std::int64_t first = strips.begin; first < strips.end; first += kStripsPerPartial) {
          std::fill_n(partial, 2 * width, T(0));
          for (std::int64_t strip = first; strip < std::min(first + kStripsPerPartial, strips.end); ++strip) {
            const std::int64_t start = strip * width;
            for_lanes(0, std::min(width, count - start), [&](std::int64_t j) {
              const Pair pair = terms(start + j, j);
              partial[j] += pair[0];
              partial[width + j] += pair[1];
            });
          }
          for_lanes(0, 2 * width, [&](std::int64_t j) { total[j] += partial[j]; });
        }
      });
    });
    add_up_parts(totals_.data(), 2 * width, part_stride_, parts);
    for (std::int64_t channel = 0; channel < channels_; ++channel) {
      double first = 0;
      double second = 0;
      for (std::int64_t j = channel; j < width; j += channels_) {
        first += totals_[j];
        second += totals_[width + j];
      }
      done(channel, first, second);
    }
  }

  // A bias's gradient.
  void sum_into(T* sums, const T* matrix, std::int64_t rows, bool accumulate) {
    sum(
        rows,
        [=](std::int64_t i, std::int64_t) {
          return Pair{matrix[i], 0};
        },
        [=](std::int64_t channel, double total, double) {
          sums[channel] = T(total) + (accumulate ? sums[channel] : 0);
        });
  }

 private:
  static constexpr std::int64_t kLeastWidth = 256;
  static constexpr std::int64_t kStripsPerPartial = 64;  // then the sums move into doubles, which bounds the rounding

  std::int64_t channels_;
  std::int64_t width_;
  std::int64_t grain_;
  std::int64_t part_stride_;
  LineVector<T> partials_;
  LineVector<double> totals_;
};

}  // namespace tutti::cpu
