#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <type_traits>

// Run-time choice of instruction set: a kernel is written once, as plain loops over the shared functors, and compiled
// for each level by being inlined into a function that targets it.
namespace tutti::cpu {

enum class VectorLevel : std::uint8_t { baseline, avx2, avx512 };

std::string_view to_string(VectorLevel level);

VectorLevel supported_vector_level();

// The supported level, capped by TUTTI_VECTOR_LEVEL or by set_vector_level.
VectorLevel vector_level();
void set_vector_level(VectorLevel level);

// The level belongs to the process, so it must come back even after an exception.
class ScopedVectorLevel {
 public:
  explicit ScopedVectorLevel(VectorLevel level) { set_vector_level(level); }
  // NOLINTNEXTLINE(bugprone-exception-escape): only the first look at the level can throw
  ~ScopedVectorLevel() { set_vector_level(previous_); }
  ScopedVectorLevel(const ScopedVectorLevel&) = delete;
  ScopedVectorLevel& operator=(const ScopedVectorLevel&) = delete;

 private:
  VectorLevel previous_ = vector_level();
};

template <int kBytes>
using VectorBytes = std::integral_constant<int, kBytes>;

// Each of these is a function of its own, with all that `body` calls inlined. Nesting one in another keeps a hot loop
// from competing for registers with the code around it.
template <class Body>
[[gnu::flatten, gnu::noinline]] void compiled_for(VectorBytes<16> bytes, Body body) {
  body(bytes);
}

#ifdef __x86_64__
template <class Body>
[[gnu::target("avx2,fma"), gnu::flatten, gnu::noinline]] void compiled_for(VectorBytes<32> bytes, Body body) {
  body(bytes);
}

template <class Body>
[[gnu::target("avx2,fma,avx512f,avx512vl,avx512bw,avx512dq"), gnu::flatten, gnu::noinline]] void compiled_for(
    VectorBytes<64> bytes, Body body) {
  body(bytes);
}
#endif

// Calls body(VectorBytes<n>) as compiled for the current level. Capture by value: the compiler cannot keep what lies
// behind a reference in a register across stores.
template <class Body>
void vectorized(Body body) {
#ifdef __x86_64__
  const VectorLevel level = vector_level();
  if (level == VectorLevel::avx512) return compiled_for(VectorBytes<64>{}, body);
  if (level == VectorLevel::avx2) return compiled_for(VectorBytes<32>{}, body);
#endif
  compiled_for(VectorBytes<16>{}, body);
}

template <int kCount, class Body>
void unrolled(Body body) {
#pragma GCC unroll 32
  for (int i = 0; i < kCount; ++i) body(i);
}

// A loop whose iterations do not depend on each other, though an output may be an input at the same index.
template <class Body>
void for_lanes(std::int64_t begin, std::int64_t end, Body body) {
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (std::int64_t i = begin; i < end; ++i) body(i);
}

// Combines term(0) to term(count - 1) in an order of our own, which lets the loop vectorise without -ffast-math.
template <class T, class Term, class Combine>
T reduce_lanes(std::int64_t count, T identity, Term term, Combine combine) {
  constexpr std::int64_t kLanes = 32;
  std::array<T, kLanes> partials;
  partials.fill(identity);
  T* partial = partials.data();
  std::int64_t done = 0;
  const auto take = [&](std::int64_t i) { partial[i] = combine(partial[i], term(done + i)); };
  for (; done + kLanes <= count; done += kLanes) for_lanes(0, kLanes, take);
  for_lanes(0, count - done, take);
  // A tree, since on a short row a chain would take longer than the loop.
#pragma GCC unroll 5
  for (std::int64_t half = kLanes / 2; half > 0; half /= 2) {
    for_lanes(0, half, [&](std::int64_t i) { partial[i] = combine(partial[i], partial[half + i]); });
  }
  return partial[0];
}

template <class T, class Term>
T sum_lanes(std::int64_t count, Term term) {
  return reduce_lanes<T>(count, 0, term, [](T a, T b) { return a + b; });
}

}  // namespace tutti::cpu
