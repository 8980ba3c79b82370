#pragma once

#include "runtime/graph/graph.h"

// x is [N, C] or a channels_last [N, C, spatial...].
namespace tutti::ops {

// x, weight, bias, running_mean, running_var, control, residual or absent -> y, saved, running_mean, running_var
//
// y = relu(norm(x) + residual), and zero in the batch's padding. Training takes the statistics of the real samples,
// keeps their mean and inverse deviation in saved [2, C], and updates the running ones. Otherwise y is the only output.
struct BatchNorm : Op {
  enum Input : std::uint8_t { kX, kWeight, kBias, kRunningMean, kRunningVar, kControl, kResidual };

  double eps = 1e-5;
  double momentum = 0.1;
  bool training = true;
  bool relu = false;

  [[nodiscard]] std::string_view name() const override { return "batch_norm"; }
  [[nodiscard]] bool works_in_place() const override { return true; }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// dy, x, weight, bias, saved, control -> dx or absent, dweight, dbias
struct BatchNormGradient : Op {
  enum Input : std::uint8_t { kDy, kX, kWeight, kBias, kSaved, kControl };

  bool relu;  // its mask is recomputed from x, which saves reading y

  explicit BatchNormGradient(bool relu) : relu(relu) {}
  [[nodiscard]] std::string_view name() const override { return "batch_norm_gradient"; }
  [[nodiscard]] bool works_in_place() const override { return true; }
};

struct BatchNormState {
  TensorId weight, bias, running_mean, running_var;
};

TensorId batch_norm(Graph& graph, TensorId x, const BatchNormState& state, TensorId control, const BatchNorm& op);

}  // namespace tutti::ops
