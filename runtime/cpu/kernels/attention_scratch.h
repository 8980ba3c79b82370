#pragma once

#include <utility>

#include "runtime/base/range.h"
#include "runtime/ops/attention.h"

namespace tutti::cpu {

// A thread's memory for attention on one head. Without a base address, it only measures.
template <class T>
struct AttentionScratch {
  static constexpr std::int64_t kBlock = 64;  // of queries, and of keys
  static constexpr std::int64_t kLine = kAlignment / sizeof(T);

  std::int64_t count = 0;
  std::int64_t stride;  // of rows of a head's width: whole panels, and a line more to spread them over the cache's sets
  T *keys, *values;
  T *queries_across, *sums_across;  // [head width, queries]
  T* weights;
  T *key_sums = nullptr, *value_sums = nullptr;  // from here on, only for the gradient
  T *queries = nullptr, *dy = nullptr, *dy_across = nullptr, *slopes = nullptr;

  AttentionScratch(const ops::AttentionSizes& size, bool gradient, T* base = nullptr)
      : stride(round_up(size.head_width, 2 * kLine) + kLine) {
    const auto take = [&](std::int64_t values) {
      const std::int64_t start = std::exchange(count, count + values);
      return base == nullptr ? nullptr : base + start;
    };
    for (T** all_steps : {&keys, &values}) *all_steps = take(size.steps * stride);
    for (T** across : {&queries_across, &sums_across}) *across = take(size.head_width * kBlock);
    weights = take(kBlock * kBlock);
    if (!gradient) return;
    for (T** all_steps : {&key_sums, &value_sums}) *all_steps = take(size.steps * stride);
    for (T** block : {&queries, &dy}) *block = take(kBlock * stride);
    dy_across = take(size.head_width * kBlock);
    slopes = take(kBlock * kBlock);
  }
};

}  // namespace tutti::cpu
