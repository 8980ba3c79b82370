#pragma once

#include <cstdint>

#include "runtime/graph/graph.h"
#include "runtime/math/activations.h"

namespace tutti::ops {

// x -> y
struct Activation : Op {
  math::ActivationKind kind;

  explicit Activation(math::ActivationKind kind) : kind(kind) {}
  [[nodiscard]] std::string_view name() const override { return "activation"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool works_in_place() const override { return true; }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// dy, and y or x as the functor's slope asks -> dx
struct ActivationGradient : Op {
  math::ActivationKind kind;

  explicit ActivationGradient(math::ActivationKind kind) : kind(kind) {}
  [[nodiscard]] std::string_view name() const override { return "activation_gradient"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool works_in_place() const override { return true; }
};

// one or more tensors of one type -> their sum, taken in order
struct Sum : Op {
  [[nodiscard]] std::string_view name() const override { return "sum"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool can_accumulate() const override { return true; }
  [[nodiscard]] bool works_in_place() const override { return true; }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// a, b of one type -> their product, value by value
struct Multiply : Op {
  [[nodiscard]] std::string_view name() const override { return "multiply"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool works_in_place() const override { return true; }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// x, one f64 -> x times that
struct Scale : Op {
  [[nodiscard]] std::string_view name() const override { return "scale"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool works_in_place() const override { return true; }
};

// x, control -> y. The mask is a function of the key, the sample's place in training and the value's place in the
// sample.
struct Dropout : Op {
  double rate;
  std::uint64_t key;

  Dropout(double rate, std::uint64_t key) : rate(rate), key(key) {}
  [[nodiscard]] std::string_view name() const override { return "dropout"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] Effects effects() const override { return {.random = true}; }
  [[nodiscard]] bool works_in_place() const override { return true; }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// bytes [N, ...] -> (bytes - mean) * gain, worked out in doubles. The sample falls into as many equal runs as the lists
// have entries.
struct Normalize : Op {
  std::vector<double> mean;
  std::vector<double> gain;

  Normalize(std::vector<double> mean, std::vector<double> gain) : mean(std::move(mean)), gain(std::move(gain)) {}
  [[nodiscard]] std::string_view name() const override { return "normalize"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
};

TensorId activation(Graph& graph, TensorId x, math::ActivationKind kind);
TensorId add(Graph& graph, TensorId a, TensorId b);
TensorId multiply(Graph& graph, TensorId a, TensorId b);
TensorId dropout(Graph& graph, TensorId x, TensorId control, double rate, std::uint64_t key);

}  // namespace tutti::ops
