#include "runtime/cpu/kernels/map_functions.h"

#include <utility>

#include "runtime/cpu/vectorize.h"

// As in math/portable.h. Only here, since the other kernels' results must keep their bits.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define TUTTI_VECTOR_MATH(name, ...) extern "C" [[gnu::simd("notinbranch")]] float name(__VA_ARGS__) noexcept;
TUTTI_VECTOR_MATH(logf, float)
TUTTI_VECTOR_MATH(sinf, float)
TUTTI_VECTOR_MATH(cosf, float)
TUTTI_VECTOR_MATH(powf, float, float)
#if __GLIBC_PREREQ(2, 35)
TUTTI_VECTOR_MATH(expm1f, float)
TUTTI_VECTOR_MATH(atanf, float)
TUTTI_VECTOR_MATH(asinhf, float)
TUTTI_VECTOR_MATH(atan2f, float, float)
#endif
#endif

namespace tutti::cpu {
namespace {

// Faster than math::Sigmoid, whose bits the layer list's kernels must keep.
float logistic(float x) {
  const float odds = math::decay(-std::fabs(x));
  return (x < 0 ? odds : 1) / (1 + odds);
}

template <math::Function kFunction, class T>
T result_of(T a, T b, T c) {
  if constexpr (std::is_same_v<T, float>) {
    if (kFunction == math::Function::sigmoid) return logistic(a);
    if (kFunction == math::Function::silu) return a * logistic(a);
    if (kFunction == math::Function::silu_slope) return logistic(a) * (1 + a * (1 - logistic(a)));
  }
  return math::evaluate(kFunction, a, b, c);
}

template <class T, math::Function kFunction>
void function_loop(const T* a, const T* b, const T* c, T* y, std::int64_t count) {
  const auto loop = [=](auto) {
    for_lanes(0, count, [=](std::int64_t i) { y[i] = result_of<kFunction>(a[i], b[i], c[i]); });
  };
  // Doubles are mostly indices, whose other functions are not worth the compiler's time.
  if constexpr (std::is_same_v<T, float> || math::is_cheap(kFunction)) {
    vectorized(loop);
  } else {
    loop(0);
  }
}

}  // namespace

template <class T>
FunctionLoop<T> loop_of(math::Function function) {
  static constexpr auto kLoops = []<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array{function_loop<T, static_cast<math::Function>(kIndex)>...};
  }
  (std::make_index_sequence<math::kFunctionNames.size()>{});
  return kLoops.at(static_cast<std::size_t>(function));
}

template FunctionLoop<float> loop_of(math::Function);
template FunctionLoop<double> loop_of(math::Function);

}  // namespace tutti::cpu
