#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/base/range.h"
#include "runtime/cpu/vectorize.h"

namespace tutti::cpu {

// Sizes the team that Tutti's kernels and oneDNN share, and has its threads flush denormals to zero: an optimizer's
// moments decay into that range, where arithmetic is a hundred times slower.
void start_threads(int count);

int thread_count();

namespace detail {
void run_parts(int parts, double largest, void (*call)(const void* body, int part), const void* body);
void run_pieces(std::int64_t count, std::int64_t grain, std::int64_t piece,
                void (*call)(const void* body, Range range, int thread), const void* body);
}  // namespace detail

// Values below which a memory-bound loop is not worth another thread.
inline constexpr std::int64_t kValuesPerThread = 8192;

constexpr std::int64_t rows_per_thread(std::int64_t row_length) { return ceil_div(kValuesPerThread, row_length); }

// The stride between threads' own arrays of `count` values that they write over and over. The gap keeps a core's
// prefetcher from running on into the next thread's lines and taking them away.
template <class T>
constexpr std::int64_t spaced_apart(std::int64_t count) {
  constexpr std::int64_t kPage = 4096 / sizeof(T);
  return round_up(count, kPage) + kPage;
}

inline int parts_for(std::int64_t count, std::int64_t grain) {
  return static_cast<int>(std::clamp<std::int64_t>(ceil_div(count, grain), 1, thread_count()));
}

// body(part) for each part, in parallel. There are at most thread_count(), and none has more than `largest` of the
// work.
template <class Body>
void parallel_parts(int parts, double largest, const Body& body) {
  detail::run_parts(
      parts, largest, [](const void* closure, int part) { (*static_cast<const Body*>(closure))(part); }, &body);
}

// Cuts [0, count) at multiples of `grain` and calls body(range, part) for each part, in parallel. Gives the number of
// parts, at most thread_count(). The cuts depend on the arguments and the thread count alone, so sums repeat bit for
// bit.
template <class Body>
int parallel_ranges(std::int64_t count, std::int64_t grain, const Body& body) {
  const int parts = parts_for(count, grain);
  const double largest = parts == 1 ? 1 : double(blocked_share_of(count, grain, 0, parts).size()) / double(count);
  parallel_parts(parts, largest, [&](int part) { body(blocked_share_of(count, grain, part, parts), part); });
  return parts;
}

// Cuts those parts further, into ranges of at most `piece`, and calls body(range, thread) for each. A thread that has
// done its part helps its neighbours, so a core that is slowed holds up less. The cuts are still fixed, but not which
// thread gets a range: `thread` may only pick a scratch.
template <class Body>
void parallel_pieces(std::int64_t count, std::int64_t grain, std::int64_t piece, const Body& body) {
  detail::run_pieces(
      count, grain, piece,
      [](const void* closure, Range range, int thread) { (*static_cast<const Body*>(closure))(range, thread); }, &body);
}

template <class Body>
void parallel_pieces(std::int64_t count, std::int64_t grain, const Body& body) {
  constexpr std::int64_t kPiecesPerThread = 16;
  parallel_pieces(count, grain, grain * (1 + count / grain / (kPiecesPerThread * thread_count())), body);
}

// body(index) for each index, in parallel, compiled for the current vector level.
template <class Body>
void for_each_row(std::int64_t count, std::int64_t grain, Body body) {
  parallel_pieces(count, grain, [&](Range range, int /*thread*/) {
    vectorized([=](auto) {
      for (std::int64_t row = range.begin; row < range.end; ++row) body(row);
    });
  });
}

// body(index) for each index, in parallel and in vector lanes.
template <class Body>
void for_each_value(std::int64_t count, Body body) {
  parallel_pieces(count, kValuesPerThread, [&](Range range, int /*thread*/) {
    vectorized([=](auto) { for_lanes(range.begin, range.end, body); });
  });
}

}  // namespace tutti::cpu
