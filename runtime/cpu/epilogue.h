#pragma once

#include "runtime/cpu/threads.h"
#include "runtime/math/activations.h"

namespace tutti::cpu {

// y [rows, channels] = relu(y + bias), either part being optional.
template <class T>
void apply_bias_and_relu(T* y, std::int64_t rows, std::int64_t channels, std::int64_t row_stride, const T* bias,
                         bool relu) {
  if (bias == nullptr && !relu) return;
  for_each_row(rows, rows_per_thread(channels), [=](std::int64_t index) {
    T* row = y + index * row_stride;
    if (bias != nullptr) for_lanes(0, channels, [&](std::int64_t j) { row[j] += bias[j]; });
    if (relu) for_lanes(0, channels, [&](std::int64_t j) { row[j] = math::Relu::value(row[j]); });
  });
}

template <class T>
void apply_bias_and_relu(T* y, std::int64_t rows, std::int64_t channels, const T* bias, bool relu) {
  apply_bias_and_relu(y, rows, channels, channels, bias, relu);
}

}  // namespace tutti::cpu
