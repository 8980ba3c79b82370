#pragma once

#include <vector>

#include "runtime/math/activations.h"
#include "runtime/ops/pooling.h"
#include "tests/support/rig.h"

namespace tutti::test {

// Layers with random weights on a random image. Equal random numbers give equal networks.
class Network {
 public:
  Network(Device& device, DType dtype, const Random& random);

  [[nodiscard]] TensorId image() const { return image_; }
  TensorId convolution(TensorId x, std::int64_t channels);
  TensorId linear(TensorId x, std::int64_t features);
  TensorId batch_norm(TensorId x);
  TensorId activation(TensorId x, math::ActivationKind kind = math::ActivationKind::relu);
  TensorId pool(TensorId x, ops::PoolKind kind = ops::PoolKind::max);
  TensorId add(TensorId a, TensorId b);
  TensorId flatten(TensorId x);
  TensorId parameter(const Shape& shape, Layout layout = Layout::row_major);

  // Image layers, then vector layers, both with nested residuals.
  TensorId random_stack();

  // Image layers and sums that each read any earlier tensors. Some of those become side outputs.
  TensorId random_branches();

  // No node reads it until after fusion.
  void add_side_output(TensorId id) { side_outputs_.push_back(id); }

  // Appends the backward pass from a random output gradient.
  void finish(TensorId output, bool fuses, bool accumulate = false);

  Rig& rig() { return rig_; }
  [[nodiscard]] const std::vector<TensorId>& parameters() const { return parameters_; }
  [[nodiscard]] Values output() const { return rig_.read(kept_output_); }
  [[nodiscard]] const std::vector<TensorId>& side_outputs() const { return side_outputs_; }
  [[nodiscard]] const Values& output_gradient() const { return output_gradient_; }

 private:
  // These keep the shape.
  TensorId random_layer(TensorId x, int depth);
  TensorId random_layers(TensorId x, std::int64_t count, int depth);

  Rig rig_;
  Random random_;
  TensorId image_;
  TensorId control_;
  TensorId kept_output_ = kNoTensor;
  Values output_gradient_;
  std::vector<TensorId> parameters_;
  std::vector<TensorId> side_outputs_;
};

}  // namespace tutti::test
