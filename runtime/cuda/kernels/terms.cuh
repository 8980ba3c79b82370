#pragma once

#include <span>

#include "runtime/cuda/kernels/pack.cuh"

// The sum of any number of tensors, in order, as a kernel's operand.
namespace tutti::cuda {

inline constexpr int kTermsPerLaunch = 4;

template <class T>
struct Terms {
  const Wide<T>* earlier = nullptr;           // the sum of those that did not fit
  Pack<const T*, kTermsPerLaunch> tensors{};  // null after the last

  template <int N>
  [[nodiscard]] __device__ __forceinline__ Pack<Wide<T>, N> sum(std::int64_t at) const {
    auto total = load<N>(tensors[0] + at);
    const auto add = [&](const Pack<Wide<T>, N>& term) { unrolled<N>([&](int i) { total[i] += term[i]; }); };
    if (earlier != nullptr) add(load<N>(earlier + at));
    unrolled<kTermsPerLaunch - 1>([&](int k) {
      if (tensors[k + 1] != nullptr) add(load<N>(tensors[k + 1] + at));
    });
    return total;
  }
};

template <class T, class Result>
static __global__ void add_terms(Terms<T> terms, Result* y, std::int64_t count, bool accumulate) {
  for_each_pack<kPackSize<T>>(
      count, [&]<int N>(std::int64_t at, Width<N>) { store_or_add<N>(y + at, terms.template sum<N>(at), accumulate); });
}

template <class T>
std::size_t terms_workspace_bytes(std::size_t terms, std::int64_t count) {
  return terms > kTermsPerLaunch ? sizeof(Wide<T>) * count : 0;
}

// If there are too many tensors for one launch, this adds up the first ones in the workspace.
template <class T>
Terms<T> gather_terms(const Launch& launch, std::span<const std::byte* const> tensors, std::int64_t count,
                      std::byte* workspace) {
  auto* partial = reinterpret_cast<Wide<T>*>(workspace);
  Terms<T> terms;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (i > 0 && i % kTermsPerLaunch == 0) {
      launch(add_terms<T, Wide<T>>, terms, partial, count, false);
      terms = {partial};
    }
    terms.tensors[i % kTermsPerLaunch] = reinterpret_cast<const T*>(tensors[i]);
  }
  return terms;
}

}  // namespace tutti::cuda
