#pragma once

#include <cfloat>

#include "runtime/math/random.h"

// The decisions of the low-rank ops, which all back ends take alike.
namespace tutti::math {

// What a column of P is multiplied by once the earlier columns have been taken out of it, given its squared norm before
// and after that. A column of which only rounding is left becomes zero.
TUTTI_PORTABLE double unit_scale(double before, double after) {
  if (!std::isfinite(before)) return NAN;
  return after > 1e-24 * before ? 1 / std::sqrt(after) : 0;
}

// Whether GuardStep would let an estimate of this squared norm pass. If not, its residual would spoil later steps too.
TUTTI_PORTABLE bool is_sound_estimate(double squared_norm) { return squared_norm <= FLT_MAX; }

// A value of the next step's Q: this step's, with columns of length 1. A column that is zero or unsound starts afresh.
// Its earlier values would not do, since they may be zero wherever later gradients are not.
TUTTI_PORTABLE double next_factor(double value, double column_norm, bool is_sound, std::int64_t index) {
  return is_sound && column_norm > 0 ? value / column_norm : 2 * uniform(0, index) - 1;
}

}  // namespace tutti::math
