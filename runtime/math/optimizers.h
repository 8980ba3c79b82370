#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/math/portable.h"

// PyTorch's update rules, for one value. A rule ignores the moments that its settings do not call for.
namespace tutti::math {

enum class OptimizerKind : std::uint8_t { sgd, adam, adamw, rmsprop, lamb, muon };

struct OptimizerFacts {
  const char* name;
  std::array<const char*, 2> moment_names;  // PyTorch's, in the order in which the rule takes them
  bool steps_sparse_tables;
  bool needs_whole_tensors = false;  // its step is then a graph of other ops, with Adam's moments, and no rule here
};

// In the order of the kinds.
inline constexpr std::array kOptimizers{OptimizerFacts{"sgd", {"momentum_buffer"}, true},
                                        OptimizerFacts{"adam", {"exp_avg", "exp_avg_sq"}, true},
                                        OptimizerFacts{"adamw", {"exp_avg", "exp_avg_sq"}, true},
                                        OptimizerFacts{"rmsprop", {"square_avg", "momentum_buffer"}, false},
                                        OptimizerFacts{"lamb", {"exp_avg", "exp_avg_sq"}, false, true},
                                        OptimizerFacts{"muon", {"exp_avg", "exp_avg_sq"}, true, true}};

inline const OptimizerFacts& facts_of(OptimizerKind kind) { return kOptimizers.at(static_cast<std::size_t>(kind)); }

struct OptimizerSettings {
  OptimizerKind kind = OptimizerKind::sgd;
  double momentum = 0;
  bool nesterov = false;
  double beta1 = 0.9;
  double beta2 = 0.999;  // also rmsprop's alpha
  double eps = 1e-8;
};

// A negative one changes nothing.
TUTTI_PORTABLE OptimizerSettings with_momentum(OptimizerSettings settings, double momentum) {
  if (momentum >= 0) settings.momentum = settings.beta1 = momentum;
  return settings;
}

// What changes between steps or between parameters.
struct UpdateRates {
  double learning_rate;
  double weight_decay;
  double step;  // from 1
};

// What a gradient is multiplied by: `scale`, or less if that would leave its norm above `clip_norm`. Without a squared
// norm, nothing is clipped.
TUTTI_PORTABLE double clipped_scale(double scale, const double* squared_norm, double clip_norm) {
  if (squared_norm == nullptr) return scale;
  const double shrink = clip_norm / (scale * std::sqrt(*squared_norm) + 1e-6);
  return shrink < 1 ? scale * shrink : scale;
}

template <class T, bool kMomentum>
struct Sgd {
  static constexpr int kMoments = kMomentum ? 1 : 0;
  T rate, decay, momentum;
  T gradient_part, velocity_part;

  TUTTI_PORTABLE Sgd(const OptimizerSettings& settings, const UpdateRates& rates)
      : rate(T(rates.learning_rate)),
        decay(T(rates.weight_decay)),
        momentum(T(settings.momentum)),
        gradient_part(settings.nesterov ? 1 : 0),
        velocity_part(settings.nesterov ? momentum : 1) {}

  TUTTI_PORTABLE void operator()(T& weight, T gradient, T& velocity, T& /*unused*/) const {
    gradient += decay * weight;
    if constexpr (kMomentum) {
      velocity = momentum * velocity + gradient;
      gradient = gradient_part * gradient + velocity_part * velocity;
    }
    weight -= rate * gradient;
  }
};

template <class T>
struct Adam {
  static constexpr int kMoments = 2;
  T decay, shrink, mean_gain, square_gain, rate, square_correction, eps;

  TUTTI_PORTABLE Adam(const OptimizerSettings& settings, const UpdateRates& rates)
      : decay(T(settings.kind == OptimizerKind::adamw ? 0 : rates.weight_decay)),
        shrink(T(settings.kind == OptimizerKind::adamw ? 1 - rates.learning_rate * rates.weight_decay : 1)),
        mean_gain(T(1 - settings.beta1)),
        square_gain(T(1 - settings.beta2)),
        rate(T(rates.learning_rate / (1 - std::pow(settings.beta1, rates.step)))),
        square_correction(T(1 / std::sqrt(1 - std::pow(settings.beta2, rates.step)))),
        eps(T(settings.eps)) {}

  TUTTI_PORTABLE void operator()(T& weight, T gradient, T& mean, T& square) const {
    gradient += decay * weight;
    mean += mean_gain * (gradient - mean);
    square += square_gain * (gradient * gradient - square);
    weight = shrink * weight - rate * mean / (std::sqrt(square) * square_correction + eps);
  }
};

template <class T, bool kMomentum>
struct RmsProp {
  static constexpr int kMoments = kMomentum ? 2 : 1;
  T rate, decay, momentum, square_gain, eps;

  TUTTI_PORTABLE RmsProp(const OptimizerSettings& settings, const UpdateRates& rates)
      : rate(T(rates.learning_rate)),
        decay(T(rates.weight_decay)),
        momentum(T(settings.momentum)),
        square_gain(T(1 - settings.beta2)),
        eps(T(settings.eps)) {}

  TUTTI_PORTABLE void operator()(T& weight, T gradient, T& square, T& velocity) const {
    gradient += decay * weight;
    square += square_gain * (gradient * gradient - square);
    T change = gradient / (std::sqrt(square) + eps);
    if constexpr (kMomentum) change = velocity = momentum * velocity + change;
    weight -= rate * change;
  }
};

template <class T, class Body>
auto with_update_rule(const OptimizerSettings& settings, const UpdateRates& rates, Body body) {
  const bool momentum = settings.momentum != 0;
  switch (settings.kind) {
    case OptimizerKind::sgd:
      return momentum ? body(Sgd<T, true>(settings, rates)) : body(Sgd<T, false>(settings, rates));
    case OptimizerKind::rmsprop:
      return momentum ? body(RmsProp<T, true>(settings, rates)) : body(RmsProp<T, false>(settings, rates));
    default:
      return body(Adam<T>(settings, rates));
  }
}

inline int moment_count(const OptimizerSettings& settings) {
  return with_update_rule<double>(settings, {0, 0, 1}, [](auto rule) { return decltype(rule)::kMoments; });
}

}  // namespace tutti::math
