#include "runtime/cpu/multiply_add.h"

#include <atomic>

#include "runtime/cpu/threads.h"

namespace tutti::cpu {
namespace {

// Enough independent sums to hide the latency, and few enough for 16 registers.
constexpr int kChains = 12;

template <class T, int kBytes>
std::int64_t run_chains(std::int64_t rounds) {
  using Vector [[gnu::vector_size(kBytes)]] = T;
  volatile T opaque = 0.5;
  const Vector factor = Vector{} + T(opaque);
  Vector sums[kChains];  // NOLINT(modernize-avoid-c-arrays): a template's argument would lose the vector's size
  for (Vector& sum : sums) sum = Vector{} + T(opaque);
  for (std::int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  constexpr int kLanes = kBytes / sizeof(T);
  Vector total{};
  for (const Vector& sum : sums) total += sum;
  for (int lane = 0; lane < kLanes; ++lane) opaque = total[lane];
  return 2 * rounds * kChains * kLanes;
}

}  // namespace

double multiply_add(DType dtype, std::int64_t rounds) {
  std::atomic<std::int64_t> flops = 0;
  parallel_ranges(thread_count(), 1, [&](Range /*threads*/, int /*part*/) {
    vectorized([&flops, dtype, rounds](auto bytes) {
      flops += dtype == DType::f64 ? run_chains<double, bytes()>(rounds) : run_chains<float, bytes()>(rounds);
    });
  });
  return static_cast<double>(flops);
}

}  // namespace tutti::cpu
