#pragma once

#include "runtime/cuda/kernels/launch.cuh"
#include "runtime/cuda/kernels/pack_access.cuh"

// Loops over the packs of a tensor.
namespace tutti::cuda {

// Shares a range among `threads` threads, at least 2 N: body(index, Width<N>) for its aligned packs, and
// body(index, Width<1>) for the values at its ends.
template <int N, class Body>
__device__ __forceinline__ void for_each_pack(Range range, std::int64_t thread, std::int64_t threads, Body body) {
  const std::int64_t first = std::min(round_up<std::int64_t>(range.begin, N), range.end);
  const std::int64_t last = first + (range.end - first) / N * N;
  for (std::int64_t at = first + thread * N; at < last; at += threads * N) body(at, Width<N>{});
  const std::int64_t head = first - range.begin;
  const std::int64_t single = thread < head ? range.begin + thread : last + thread - head;
  if (single < range.end) body(single, Width<1>{});
}

// The same for [0, count) and the whole grid.
template <int N, class Body>
__device__ __forceinline__ void for_each_pack(std::int64_t count, Body body) {
  for_each_pack<N>({0, count}, thread_in_grid(), threads_in_grid(), body);
}

template <class T>
Launch launch_for_packs(const KernelRequest& request, std::int64_t count) {
  return launch_for(request, count / kPackSize<T>);
}

// Calls `body` with the Width of the packs that rows of this length fall into.
template <class T, class Body>
auto with_pack_width(std::int64_t row_length, Body body) {
  return row_length % kPackSize<T> == 0 ? body(Width<kPackSize<T>>{}) : body(Width<1>{});
}

}  // namespace tutti::cuda
