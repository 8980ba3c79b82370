#pragma once

#include "runtime/math/optimizers.h"

namespace tutti::math {

// How a sparse table's touched rows move, with no decay: by plain SGD, or by PyTorch's SparseAdam if it has moments.
template <class T>
struct RowRule {
  Adam<T> adam;
  T rate, scale;

  TUTTI_PORTABLE RowRule(const OptimizerSettings& settings, double learning_rate, double step, double gradient_scale)
      : adam(settings, {learning_rate, 0, step}), rate(T(learning_rate)), scale(T(gradient_scale)) {
    adam.eps *= adam.square_correction;  // SparseAdam adds it before the correction
  }

  TUTTI_PORTABLE void operator()(T& weight, T gradient) const { weight -= rate * (scale * gradient); }
  TUTTI_PORTABLE void operator()(T& weight, T gradient, T& mean, T& square) const {
    adam(weight, scale * gradient, mean, square);
  }
};

}  // namespace tutti::math
