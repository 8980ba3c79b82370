#pragma once

#include "runtime/graph/graph.h"

// x is [N, C] or a channels_last [N, C, spatial...].
namespace tutti::ops {

// x, weight, bias, running_mean, running_var, control, residual or absent, sums or absent
//   -> y, saved, running_mean, running_var
//
// y = relu(norm(x) + residual), and zero in the batch's padding. Training takes the statistics of the real samples,
// keeps their mean and inverse deviation in saved [2, C], and updates the running ones. Otherwise y is the only output,
// an absent bias or running_mean is zero, and only x has a gradient.
// With `sync`, the statistics follow from all ranks' BatchNormSums.
struct BatchNorm : Op {
  enum Input : std::uint8_t { kX, kWeight, kBias, kRunningMean, kRunningVar, kControl, kResidual, kSums };
  enum Output : std::uint8_t { kY, kSaved };

  double eps = 1e-5;
  double momentum = 0.1;
  bool training = true;
  bool relu = false;
  bool sync = false;

  [[nodiscard]] std::string_view name() const override { return "batch_norm"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] Effects effects() const override { return {.stateful = training}; }
  [[nodiscard]] bool works_in_place() const override { return true; }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// x, control -> math::ChannelSums [C] of the real samples' values and their squares
struct BatchNormSums : Op {
  [[nodiscard]] std::string_view name() const override { return "batch_norm_sums"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
};

struct BatchNormBackward : Op {
  enum Input : std::uint8_t { kDy, kX, kWeight, kBias, kSaved, kControl, kOwnSums, kAllSums, kY };

  bool relu = false;  // its mask is recomputed from x, which saves reading y

  [[nodiscard]] std::vector<std::string> describe() const override;
};

// dy, x, weight, bias, saved, control -> math::ChannelSums [C] of dy and dy * (x - mean), and a copy to add up
struct BatchNormGradientSums : BatchNormBackward {
  [[nodiscard]] std::string_view name() const override { return "batch_norm_gradient_sums"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
};

// dy, x, weight, bias, saved, control, this rank's sums and all ranks' or neither, y or absent
//   -> dx or absent, dweight, dbias, and with y, dresidual
//
// A ReLU after a residual sum takes its mask from y. What it leaves of dy is the residual's gradient too.
struct BatchNormGradient : BatchNormBackward {
  static constexpr std::size_t kResidualGradient = 3;  // among the outputs

  [[nodiscard]] std::string_view name() const override { return "batch_norm_gradient"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool works_in_place() const override { return true; }
};

struct BatchNormState {
  TensorId weight, bias, running_mean, running_var;
};

TensorId batch_norm(Graph& graph, TensorId x, const BatchNormState& state, TensorId control, const BatchNorm& op);

}  // namespace tutti::ops
