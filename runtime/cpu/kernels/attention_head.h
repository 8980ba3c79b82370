#pragma once

#include <limits>
#include <optional>

#include "runtime/cpu/block_product.h"
#include "runtime/cpu/copy_matrix.h"
#include "runtime/cpu/kernels/attention_bias.h"
#include "runtime/cpu/kernels/attention_scratch.h"
#include "runtime/device/kernel.h"
#include "runtime/math/exponential.h"

// Attention for one head of one sample, on one thread. Scores are kept as [keys, queries], a panel of queries wide, so
// that each query has a vector lane to itself and a softmax needs no sum across lanes.
namespace tutti::cpu {

// For use inside vectorized().
template <class T, int kBytes>
class AttentionHead {
  using Op = ops::AttentionPass;
  using Multiplier = BlockProduct<T, kBytes>;
  using V = Simd<T, kBytes>;
  static constexpr std::int64_t kPanel = 2 * V::kLanes;
  static constexpr std::int64_t kBlock = AttentionScratch<T>::kBlock;
  static constexpr std::int64_t kKeys = kBlock * kBlock / kPanel / 2;  // that the forward pass takes at once
  using KeysOfPanels = std::array<Range, kBlock / kPanel>;

 public:
  // `index` counts the heads of all samples.
  AttentionHead(const ops::AttentionSizes& size, const Operands& operands, std::int64_t index,
                const AttentionScratch<T>& scratch)
      : size_(size),
        operands_(operands),
        scratch_(scratch),
        first_row_(index / size.heads * size.steps),
        first_column_(index % size.heads * size.head_width),
        first_log_sum_(index * size.steps),
        key_count_(size.steps) {
    if (size.has_bias) {
      bias_.emplace(size, operands.in<T>(Op::kMask), index);
    } else if (operands.inputs[Op::kMask] != nullptr) {
      mask_ = operands.in<std::int32_t>(Op::kMask) + first_row_;
    }
    while (mask_ != nullptr && key_count_ > 0 && mask_[key_count_ - 1] == 0) --key_count_;
    copy(projection(1, 0), key_count_, size.head_width, scratch.keys, scratch.stride);
    copy(projection(2, 0), key_count_, size.head_width, scratch.values, scratch.stride);
  }

  void attend(Range block) const {
    for (std::int64_t query = block.begin; query < block.end; query += kPanel) {
      attend_panel({query, std::min(query + kPanel, block.end)});
    }
  }

  // Writes the gradients of a block of queries, and adds to the scratch's sums for keys and values.
  void differentiate(Range block) const {
    const std::int64_t width = size_.head_width;
    std::array<T, kBlock> log_sums{};
    std::array<T, kBlock> deltas{};  // the mean of a query's weight gradients, under its weights
    std::copy_n(operands_.in<T>(Op::kLogSums) + first_log_sum_ + block.begin, block.size(), log_sums.data());
    copy_padded(projection(0, block.begin), block.size(), scratch_.queries);
    copy_padded(output_like(Op::kDy, block.begin), block.size(), scratch_.dy);
    for (std::int64_t at = 0; at < block.size(); at += kPanel) {
      const std::int64_t count = std::min(kPanel, block.size() - at);
      T* dy = scratch_.dy_across + at * width;
      T* y = scratch_.sums_across + at * width;
      copy_across({scratch_.queries + at * scratch_.stride, scratch_.stride}, count,
                  scratch_.queries_across + at * width);
      copy_across({scratch_.dy + at * scratch_.stride, scratch_.stride}, count, dy);
      copy_across(output_like(Op::kY, block.begin + at), count, y);
      for_each_entry(width,
                     [&, sums = deltas.data() + at](std::int64_t i, std::int64_t lane) { sums[lane] += dy[i] * y[i]; });
      std::fill_n(y, width * kPanel, T(0));
    }
    KeysOfPanels seen{};
    Range all{size_.steps, 0};
    for (std::int64_t at = 0; at < block.size(); at += kPanel) {
      const Range own = keys_seen_by({block.begin + at, std::min(block.begin + at + kPanel, block.end)});
      seen[at / kPanel] = own;
      all = {std::min(all.begin, own.begin), std::max(all.end, own.end)};
    }
    for_each_piece(all, kBlock,
                   [&](Range keys) { differentiate_pairs(block, keys, seen, log_sums.data(), deltas.data()); });
    for (std::int64_t at = 0; at < block.size(); at += kPanel) {
      copy(Matrix<T>{scratch_.sums_across + at * width, kPanel}.transposed(), std::min(kPanel, block.size() - at),
           width, operands_.out<T>(0) + offset(block.begin + at, 3), 3 * size_.width);
    }
  }

 private:
  // Where this head starts at a step, in a tensor of `parts` widths.
  [[nodiscard]] std::int64_t offset(std::int64_t step, int parts) const {
    return (first_row_ + step) * parts * size_.width + first_column_;
  }

  [[nodiscard]] Matrix<T> projection(int part, std::int64_t step) const {
    return {operands_.in<T>(Op::kQkv) + offset(step, 3) + part * size_.width, 3 * size_.width};
  }

  [[nodiscard]] Matrix<T> output_like(Op::Input input, std::int64_t step) const {
    return {operands_.in<T>(input) + offset(step, 1), size_.width};
  }

  [[nodiscard]] Matrix<T> rows_from(const T* matrix, std::int64_t row) const {
    return {matrix + row * scratch_.stride, scratch_.stride};
  }

  [[nodiscard]] Range keys_seen_by(Range queries) const {
    if (bias_) return bias_->keys_that_count(queries);
    return {0, size_.causal ? std::min(queries.end, key_count_) : key_count_};
  }

  // What find_scores() leaves to its callers.
  [[nodiscard]] T scale_left() const { return bias_ ? 1 : T(size_.scale); }

  // body(index, lane) for a matrix [rows, kPanel].
  template <class Body>
  static void for_each_entry(std::int64_t rows, Body body) {
    for (std::int64_t row = 0; row < rows; ++row) {
#pragma GCC unroll 2
      for (std::int64_t first = 0; first < kPanel; first += V::kLanes) {
#ifndef __clang__
#pragma GCC ivdep
#pragma GCC unroll 1  // unrolled early, the loop over the rows would be the one to vectorise
#endif
        for (std::int64_t lane = first; lane < first + V::kLanes; ++lane) body(row * kPanel + lane, lane);
      }
    }
  }

  static void copy(Matrix<T> from, std::int64_t rows, std::int64_t columns, T* to, std::int64_t stride) {
    compiled_for(VectorBytes<kBytes>{}, [=](auto) { copy_matrix<kBytes>(from, rows, columns, to, stride); });
  }

  void copy_padded(Matrix<T> from, std::int64_t rows, T* to) const {
    if (size_.head_width % kPanel != 0) std::fill_n(to, rows * scratch_.stride, T(0));
    copy(from, rows, size_.head_width, to, scratch_.stride);
  }

  void copy_across(Matrix<T> from, std::int64_t rows, T* panel) const {
    if (rows < kPanel) std::fill_n(panel, size_.head_width * kPanel, T(0));
    copy(from.transposed(), size_.head_width, rows, panel, kPanel);
  }

  // pairs [steps, kPanel] = those rows times a panel [head width, kPanel]
  void pair_up(const T* rows, Range steps, const T* panel, T* pairs) const {
    const Matrix<T> a = rows_from(rows, steps.begin);
    Multiplier::multiply({steps.size(), kPanel, size_.head_width, a, {panel, kPanel}, pairs, kPanel, false});
  }

  // panel [head width, kPanel] = the sums of those rows under each lane's weights
  void mix(const T* rows, Range steps, Matrix<T> weights, T* panel, bool accumulate) const {
    const Matrix<T> a = rows_from(rows, steps.begin).transposed();
    Multiplier::multiply({size_.head_width, kPanel, steps.size(), a, weights, panel, kPanel, accumulate});
  }

  // Unscaled unless there is a bias, and -infinity where a query may not see a key.
  void find_scores(std::int64_t first_query, const T* queries, Range keys, T* scores) const {
    pair_up(scratch_.keys, keys, queries, scores);
    if (bias_) bias_->template add_to<kPanel, kKeys>(scores, first_query, keys);
    if (mask_ == nullptr && (!size_.causal || keys.end <= first_query)) return;
    for (std::int64_t key = mask_ != nullptr ? keys.begin : std::max(keys.begin, first_query); key < keys.end; ++key) {
      const std::int64_t earlier_queries = size_.causal ? std::max<std::int64_t>(key - first_query, 0) : 0;
      const auto blind = static_cast<int>(mask_ != nullptr && mask_[key] == 0 ? kPanel : earlier_queries);
      T* row = scores + (key - keys.begin) * kPanel;
      for (int lane = 0; lane < kPanel; ++lane)
        row[lane] = lane < blind ? -std::numeric_limits<T>::infinity() : row[lane];
    }
  }

  // An online softmax: the sums so far shrink whenever a query's peak score rises.
  void attend_panel(Range queries) const {
    const std::int64_t width = size_.head_width;
    const T scale = scale_left();
    T* weights = scratch_.weights;
    T* sums = scratch_.sums_across;
    std::array<T, kPanel> peaks;
    std::array<T, kPanel> totals{};
    std::array<T, kPanel> factors;
    peaks.fill(std::numeric_limits<T>::lowest());
    copy_across(projection(0, queries.begin), queries.size(), scratch_.queries_across);
    const auto [key_begin, key_end] = keys_seen_by(queries);
    if (key_end == 0) std::fill_n(sums, width * kPanel, T(0));
    for (std::int64_t key = key_begin; key < key_end; key += kKeys) {
      const std::int64_t count = std::min(kKeys, key_end - key);
      find_scores(queries.begin, scratch_.queries_across, {key, key + count}, weights);
      factors = peaks;
      for_each_entry(count, [&](std::int64_t i, std::int64_t lane) {
        peaks[lane] = weights[i] > peaks[lane] ? weights[i] : peaks[lane];
      });
      if (key > key_begin) {
        for_each_entry(1, [&](std::int64_t, std::int64_t lane) {
          factors[lane] = math::decay((factors[lane] - peaks[lane]) * scale);
          totals[lane] *= factors[lane];
        });
        for_each_entry(width, [&](std::int64_t i, std::int64_t lane) { sums[i] *= factors[lane]; });
      }
      for_each_entry(count, [&](std::int64_t i, std::int64_t lane) {
        weights[i] = math::decay((weights[i] - peaks[lane]) * scale);
        totals[lane] += weights[i];
      });
      mix(scratch_.values, {key, key + count}, {weights, kPanel}, sums, key > key_begin);
    }
    for_each_entry(1,
                   [&](std::int64_t, std::int64_t lane) { factors[lane] = totals[lane] == 0 ? 0 : 1 / totals[lane]; });
    for_each_entry(width, [&](std::int64_t i, std::int64_t lane) { sums[i] *= factors[lane]; });
    copy(Matrix<T>{sums, kPanel}.transposed(), queries.size(), width, operands_.out<T>(0) + offset(queries.begin, 1),
         size_.width);
    T* log_sums = operands_.out<T>(1) + first_log_sum_ + queries.begin;
    for (std::int64_t lane = 0; lane < queries.size(); ++lane) {
      log_sums[lane] = totals[lane] == 0 ? 0 : peaks[lane] * scale + std::log(totals[lane]);
    }
  }

  void differentiate_pairs(Range block, Range keys, const KeysOfPanels& of_panels, const T* log_sums,
                           const T* deltas) const {
    const std::int64_t width = size_.head_width;
    const auto scale = T(size_.scale);
    const T left = scale_left();
    bool is_ragged = false;
    for (std::int64_t at = 0; at < block.size(); at += kPanel) {
      const std::int64_t query = block.begin + at;
      const Range own = of_panels[at / kPanel];
      const Range seen{keys.begin, own.begin >= keys.end ? keys.begin : std::clamp(own.end, keys.begin, keys.end)};
      is_ragged = is_ragged || seen.end < keys.end;
      for (std::int64_t key = seen.size(); bias_ && key < keys.size(); ++key) {
        for (T* pairs : {scratch_.weights, scratch_.slopes}) std::fill_n(pairs + key * kBlock + at, kPanel, T(0));
      }
      if (seen.size() == 0) continue;
      std::array<T, kBlock * kPanel> scores;
      std::array<T, kBlock * kPanel> dweights;
      find_scores(query, scratch_.queries_across + at * width, seen, scores.data());
      pair_up(scratch_.values, seen, scratch_.dy_across + at * width, dweights.data());
      T* weights = scratch_.weights + at;
      T* slopes = scratch_.slopes + at;
      for_each_entry(seen.size(), [&](std::int64_t i, std::int64_t lane) {
        const std::int64_t in_block = (i - lane) * (kBlock / kPanel) + lane;
        const T weight = math::decay(scores[i] * left - log_sums[at + lane]);
        weights[in_block] = weight;
        slopes[in_block] = weight * (dweights[i] - deltas[at + lane]) * scale;
      });
      mix(scratch_.keys, seen, {slopes, kBlock}, scratch_.sums_across + at * width, true);
    }
    // On the diagonal, a panel's keys meet only the queries from that panel on.
    const std::int64_t stride = is_ragged ? kPanel : kBlock;
    for (std::int64_t at = 0; at < keys.size(); at += stride) {
      std::int64_t first = 0;
      while (first < block.size() && of_panels[first / kPanel].end <= keys.begin + at) first += kPanel;
      if (first >= block.size()) return;
      const auto add = [&](const T* pairs, const T* rows, T* sums) {
        Multiplier::multiply({std::min(stride, keys.size() - at), round_up<std::int64_t>(width, V::kLanes),
                              block.size() - first, Matrix<T>{pairs, kBlock}.from(at, first), rows_from(rows, first),
                              sums + (keys.begin + at) * scratch_.stride, scratch_.stride, true});
      };
      add(scratch_.weights, scratch_.dy, scratch_.value_sums);
      add(scratch_.slopes, scratch_.queries, scratch_.key_sums);
    }
  }

  const ops::AttentionSizes& size_;
  const Operands& operands_;
  const AttentionScratch<T>& scratch_;
  std::int64_t first_row_, first_column_, first_log_sum_;
  std::int64_t key_count_;  // up to the last that is not masked
  const std::int32_t* mask_ = nullptr;
  std::optional<HeadBias<T, kBytes>> bias_;
};

}  // namespace tutti::cpu
