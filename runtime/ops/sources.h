#pragma once

#include "runtime/graph/graph.h"

// Ops whose values come from no other tensor. The caller gives the output's type.
namespace tutti::ops {

// nothing -> these bytes, in any dtype
struct Constant : Op {
  std::shared_ptr<const std::vector<std::byte>> bytes;

  explicit Constant(std::shared_ptr<const std::vector<std::byte>> bytes) : bytes(std::move(bytes)) {}
  [[nodiscard]] std::string_view name() const override { return "constant"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
};

// control -> y [samples, length], as u8 under bernoulli and else as f32 or f64
//
// Each value is a function of the key, the sample's place in training and the value's place in the sample.
struct Random : Op {
  enum class Distribution : std::uint8_t { uniform, normal, bernoulli };  // uniform is in [0, 1)

  Distribution distribution;
  std::uint64_t key;
  double probability;  // of a 1

  Random(Distribution distribution, std::uint64_t key, double probability)
      : distribution(distribution), key(key), probability(probability) {}
  [[nodiscard]] std::string_view name() const override { return "random"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] Effects effects() const override { return {.random = true}; }
};

}  // namespace tutti::ops
