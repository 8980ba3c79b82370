#include "runtime/comm/value_loops.h"

#include <algorithm>

#include "runtime/math/half.h"

namespace tutti {

template <class From, class To>
void copy_values(const From* from, To* to, std::int64_t count) {
  std::transform(from, from + count, to, [](From value) { return To(value); });
}

template <class From, class To>
void add_values(const From* from, To* to, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) to[i] += from[i];
}

template void copy_values(const float*, float*, std::int64_t);
template void copy_values(const double*, double*, std::int64_t);
template void copy_values(const float*, math::BFloat16*, std::int64_t);
template void copy_values(const math::BFloat16*, float*, std::int64_t);
template void add_values(const float*, float*, std::int64_t);
template void add_values(const double*, double*, std::int64_t);
template void add_values(const math::BFloat16*, float*, std::int64_t);

}  // namespace tutti
