#pragma once

#include "runtime/cuda/kernels/pack_access.cuh"
#include "runtime/math/functions.h"

// What all generated Map kernels share. map_source.cpp writes the `Problem`, whose sizes and strides are constants.
//
// A thread works on tiles of kTall x kWide values. Those of the output are numbered up to kOutputs, and those that are
// combined into each of them up to kTerms.
namespace tutti::cuda {

using math::Combine;
using math::evaluate;
using math::Function;
using math::same_bits;

inline constexpr unsigned kThreads = 256;

struct MapOperands {
  void* y;
  Pack<const void*, 12> x;
};

// Where a tile's values lie. A pack is kPackWidth neighbours in a row of it, or kPackHeight in a column.
template <class Stored, int kWide, int kTall, std::int64_t kAcross, std::int64_t kDown, int kPackWidth, int kPackHeight>
struct Tile {
  static constexpr int kPack = kPackWidth * kPackHeight;
  static constexpr int kPackStep = kPackHeight > 1 ? kWide : 1;  // within the tile

  // body(index in the tile, distance in memory)
  template <class Body>
  __device__ __forceinline__ static void for_each_pack(Body body) {
    unrolled<kTall / kPackHeight>([&](int down) {
      unrolled<kWide / kPackWidth>([&](int across) {
        body(down * kPackHeight * kWide + across * kPackWidth,
             down * kPackHeight * kDown + across * kPackWidth * kAcross);
      });
    });
  }

  template <class Index>
  __device__ __forceinline__ static auto read(const void* x, Index place) {
    Pack<Wide<Stored>, kWide * kTall> values;
    for_each_pack([&](int first, std::int64_t distance) {
      const auto pack = load<kPack>(static_cast<const Stored*>(x) + place + distance);
      unrolled<kPack>([&](int i) { values[first + i * kPackStep] = pack[i]; });
    });
    return values;
  }

  template <bool kAccumulates, class Index, class Values>
  __device__ __forceinline__ static void write(void* y, Index place, Values values) {
    if constexpr (kAccumulates) {
      const auto earlier = read(y, place);
      unrolled<kWide * kTall>([&](int i) { values[i] += earlier[i]; });
    }
    for_each_pack([&](int first, std::int64_t distance) {
      store_each<kPack>(static_cast<Stored*>(y) + place + distance,
                        [&](int i) { return math::stored_as<Wide<Stored>>(values[first + i * kPackStep]); });
    });
  }
};

// Never fused with a sum, so that an extreme's gradient finds the same bits again.
template <class T>
__device__ __forceinline__ T product(T a, T b) {
  if constexpr (sizeof(T) == sizeof(float)) {
    return __fmul_rn(a, b);
  } else {
    return __dmul_rn(a, b);
  }
}

// A thread reads all its kBatch tiles before it writes one, so that their loads are in flight together.
template <class Problem>
__device__ __forceinline__ void map_values(const MapOperands& operands) {
  using Index = typename Problem::Index;
  const Index first = Index{blockIdx.x} * (Problem::kBatch * kThreads) + threadIdx.x;
  if (first >= Problem::kOutputs) return;
  Pack<decltype(Problem::values(operands, 0, 0)), Problem::kBatch> results;
  unrolled<Problem::kBatch>([&](int i) {
    const Index output = first + i * kThreads;
    results[i] = Problem::values(operands, output < Problem::kOutputs ? output : first, 0);
  });
  unrolled<Problem::kBatch>([&](int i) {
    if (first + i * kThreads < Problem::kOutputs) Problem::write(operands, first + i * kThreads, 0, results[i]);
  });
}

// Of every `step`th term from `first` on. A batch is combined in the expression's type, since many GPUs are slow in
// fp64.
template <class Problem, class Index>
__device__ __forceinline__ auto own_totals(const MapOperands& operands, Index output, Index first, Index step) {
  using T = typename Problem::T;
  constexpr Combine kCombine = Problem::kCombine;
  constexpr int kKept = Problem::kKept;
  Pack<double, kKept> totals;
  unrolled<kKept>([&](int k) { totals[k] = math::identity_of<double>(kCombine); });
#pragma unroll 1
  for (; first < Problem::kTerms && output < Problem::kOutputs; first += Problem::kBatch * step) {
    Pack<T, kKept> few;
    unrolled<kKept>([&](int k) { few[k] = math::identity_of<T>(kCombine); });
    unrolled<Problem::kBatch>([&](int i) {
      const bool is_real = first + i * step < Problem::kTerms;
      const auto values = Problem::values(operands, output, is_real ? first + i * step : first);
      unrolled<Problem::kWide>([&](int k) {
        few[k % kKept] = is_real ? math::combined(kCombine, few[k % kKept], values[k]) : few[k % kKept];
      });
    });
    unrolled<kKept>([&](int k) { totals[k] = math::combined(kCombine, totals[k], double{few[k]}); });
  }
  return totals;
}

// A block takes a group of outputs, and gives each of them kLanes threads. With several kParts, each part of the terms
// has its own blocks and its own results.
template <class Problem>
__device__ __forceinline__ void reduce_values(const MapOperands& operands) {
  using Index = typename Problem::Index;
  constexpr unsigned kLanes = Problem::kLanes;
  constexpr unsigned kPerBlock = kThreads / kLanes;
  constexpr Index kGroups = (Problem::kOutputs + kPerBlock - 1) / kPerBlock;
  const unsigned lane = Problem::kLanesAdjoin ? threadIdx.x % kLanes : threadIdx.x / kPerBlock;
  const unsigned member = Problem::kLanesAdjoin ? threadIdx.x / kLanes : threadIdx.x % kPerBlock;
  const Index part = blockIdx.x / kGroups;
  const Index output = blockIdx.x % kGroups * kPerBlock + member;
  auto totals = own_totals<Problem, Index>(operands, output, part * kLanes + lane, Problem::kParts * kLanes);

  // Each lane hands its totals over once, so no round writes what another may still be reading.
  __shared__ Pack<Pack<double, kThreads>, Problem::kKept> handed;
#pragma unroll
  for (unsigned half = kLanes / 2; half > 0; half /= 2) {
    if (lane >= half && lane < 2 * half) unrolled<Problem::kKept>([&](int k) { handed[k][threadIdx.x] = totals[k]; });
    __syncthreads();
    if (lane >= half) continue;
    const unsigned other = threadIdx.x + half * (Problem::kLanesAdjoin ? 1 : kPerBlock);
    unrolled<Problem::kKept>(
        [&](int k) { totals[k] = math::combined(Problem::kCombine, totals[k], handed[k][other]); });
  }
  if (lane == 0 && output < Problem::kOutputs) Problem::write(operands, output, part, totals);
}

}  // namespace tutti::cuda
