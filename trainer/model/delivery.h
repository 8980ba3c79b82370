#pragma once

#include "runtime/ops/cast.h"
#include "runtime/ops/elementwise.h"

namespace tutti {

// How a field's samples arrive on the device. Bytes travel as they are, at a quarter of the size, and the device
// normalises them.
struct Delivery {
  Shape sample;
  DType dtype = DType::f32;
  std::vector<double> mean, gain;  // of bytes

  [[nodiscard]] TensorType type(std::int64_t rows) const { return {concatenate({rows}, sample), dtype}; }

  // Turns a delivered input into what the layers take.
  TensorId convert(Graph& graph, TensorId x, DType precision) const {
    if (dtype == DType::i32) return x;
    if (dtype == DType::u8) {
      x = graph.apply(make_op<ops::Normalize>(mean, gain), {x}, {graph.shape(x), master_dtype(precision)});
    }
    return ops::cast(graph, x, precision);
  }

  bool operator==(const Delivery&) const = default;
};

}  // namespace tutti
