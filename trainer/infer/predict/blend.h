#pragma once

#include <functional>

#include "trainer/infer/predict/output.h"

namespace tutti::predict {

// Puts one output's tiles together. Where they overlap, each counts most near its centre, where it has seen the most.
// It holds only as much of a sample as one tile is deep.
class Blend {
 public:
  using Emit = std::function<void(const Piece& piece, const Shape& shape, std::span<const double> values)>;

  // The tiles must come in order, from this sample on.
  Blend(const Output& output, const io::Source& source, double overlap, std::int64_t first_sample);

  // Emits what no later tile reaches.
  template <class T>
  void add(const T* tile, const Emit& emit);

 private:
  void begin_sample();
  void emit_until(std::int64_t end, const Emit& emit);

  const Output& output_;
  const io::Source& source_;
  Shape size_;  // of a tile, on the axes that it shares with the sample; {1} if tiles are averaged
  double overlap_;
  std::int64_t planes_ = 1;  // before those axes
  std::int64_t depth_ = 1;   // values behind them
  std::vector<float> window_;

  std::int64_t sample_;
  io::Tiles tiles_{{1, 1, 1, 1}, {1, 1, 1, 1}};
  std::int64_t tile_ = 0;
  Shape extent_;
  std::int64_t slice_ = 1;  // pixels at one place along the first axis
  Shape tile_pixels_;       // where those of a tile's slice lie in the sample's
  std::int64_t emitted_ = 0;
  // Rings over the first axis.
  std::vector<double> sums_;
  std::vector<double> weights_;
};

}  // namespace tutti::predict
