#pragma once

#include "runtime/graph/graph.h"

// x is [N, C] or a channels_last [N, C, spatial...]. Weights, their gradients and statistics have the master dtype.
namespace tutti::ops {

// x, weight, bias -> y, saved
//
// saved [N, groups, 2] keeps the mean and inverse deviation of each group of channels in each sample.
struct GroupNorm : Op {
  std::int64_t groups;
  double eps;
  bool relu = false;

  GroupNorm(std::int64_t groups, double eps) : groups(groups), eps(eps) {}
  [[nodiscard]] std::string_view name() const override { return "group_norm"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool works_in_place() const override { return true; }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// dy, x, weight, bias, saved -> dx or absent, dweight, dbias
struct GroupNormGradient : Op {
  enum Input : std::uint8_t { kDy, kX, kWeight, kBias, kSaved };

  std::int64_t groups;
  bool relu = false;  // its mask is recomputed from x, which saves reading y

  explicit GroupNormGradient(std::int64_t groups) : groups(groups) {}
  [[nodiscard]] std::string_view name() const override { return "group_norm_gradient"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool works_in_place() const override { return true; }
};

// Rejects groups that do not divide the channels.
TensorId group_norm(Graph& graph, TensorId x, TensorId weight, TensorId bias, const GroupNorm& op);

}  // namespace tutti::ops
