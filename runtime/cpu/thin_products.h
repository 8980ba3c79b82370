#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "runtime/cpu/matrix.h"
#include "runtime/cpu/simd.h"

// Products in which one side is a few long rows. They stream the large matrix as it lies, where a GEMM would pack it.
// For use inside vectorized().
namespace tutti::cpu {

// How many rows a loop reads side by side. Where fewer are left, the last stands in for the rest.
inline constexpr int kRowGroup = 4;

template <class T>
struct RowSpan {
  T* data;
  std::int64_t count, stride;

  [[nodiscard]] T* clamped(std::int64_t row) const { return data + std::min(row, count - 1) * stride; }
};

template <class T, int kBytes>
T sum_of_lanes(const Simd<T, kBytes>& vector) {
  if constexpr (kBytes == 2 * sizeof(T)) {
    return vector.lanes[0] + vector.lanes[1];
  } else {
    std::array<Simd<T, kBytes / 2>, 2> halves;
    std::memcpy(halves.data(), &vector, kBytes);
    halves[0].lanes += halves[1].lanes;
    return sum_of_lanes(halves[0]);
  }
}

namespace detail {

// A function of its own, which has the registers for all its rows and sums.
template <int kRows, int kBytes, class T>
void dot_group(RowSpan<const T> a, RowSpan<const T> b, std::int64_t length, T* results) {
  compiled_for(VectorBytes<kBytes>{}, [=](auto) {
    using V = Simd<T, kBytes>;
    const std::int64_t whole = length - length % V::kLanes;
    std::array<const T*, kRowGroup> rows;
    unrolled<kRowGroup>([&](int k) { rows[k] = b.clamped(k); });
    std::array<V, std::size_t{kRows} * kRowGroup> sums{};
    for (std::int64_t j = 0; j < whole; j += V::kLanes) {
      unrolled<kRows * kRowGroup>([&](int s) {
        V x;
        V y;
        x.load(a.data + s / kRowGroup * a.stride + j);
        y.load(rows[s % kRowGroup] + j);
        sums[s].lanes += x.lanes * y.lanes;
      });
    }
    unrolled<kRows * kRowGroup>([&](int s) {
      T sum = sum_of_lanes(sums[s]);
      for (std::int64_t j = whole; j < length; ++j)
        sum += a.data[s / kRowGroup * a.stride + j] * rows[s % kRowGroup][j];
      results[s] = sum;
    });
  });
}

template <int kOutputs, bool kAdds, int kBytes, class T>
void combine_group(RowSpan<T> y, RowSpan<const T> x, Matrix<T> weights, T sign, std::int64_t length) {
  compiled_for(VectorBytes<kBytes>{}, [=](auto) {
    std::array<T, std::size_t{kOutputs} * kRowGroup> weight;
    unrolled<kOutputs * kRowGroup>([&](int s) {
      weight[s] = s % kRowGroup < x.count ? sign * *weights.from(s / kRowGroup, s % kRowGroup).data : 0;
    });
    std::array<const T*, kRowGroup> rows;
    unrolled<kRowGroup>([&](int k) { rows[k] = x.clamped(k); });
    for_lanes(0, length, [&](std::int64_t j) {
      std::array<T, kRowGroup> terms;
      unrolled<kRowGroup>([&](int k) { terms[k] = rows[k][j]; });
      unrolled<kOutputs>([&](int i) {
        T sum = kAdds ? y.data[i * y.stride + j] : 0;
        unrolled<kRowGroup>([&](int k) { sum += weight[i * kRowGroup + k] * terms[k]; });
        y.data[i * y.stride + j] = sum;
      });
    });
  });
}

}  // namespace detail

// result(i, k, the dot product of row i of a and row k of b), for an `a` of one or two rows.
template <int kBytes, class T, class Result>
void dot_rows(RowSpan<const T> a, RowSpan<const T> b, std::int64_t length, Result result) {
  const auto dot_group = a.count == 1 ? detail::dot_group<1, kBytes, T> : detail::dot_group<2, kBytes, T>;
  for_each_piece({0, b.count}, kRowGroup, [&](Range group) {
    std::array<T, std::size_t{2} * kRowGroup> sums;
    dot_group(a, {b.clamped(group.begin), group.size(), b.stride}, length, sums.data());
    for (int i = 0; i < a.count; ++i) {
      for (std::int64_t k = 0; k < group.size(); ++k) result(i, group.begin + k, sums[std::int64_t{i} * kRowGroup + k]);
    }
  });
}

// y = sign * weights x, or if it `adds`, y plus that. The weights are [y.count, x.count].
template <int kBytes, class T>
void combine_rows(RowSpan<T> y, RowSpan<const T> x, Matrix<T> weights, T sign, bool adds, std::int64_t length) {
  using detail::combine_group;
  for (std::int64_t k = 0; k < x.count; k += kRowGroup) {
    for (std::int64_t i = 0; i < y.count;) {
      const bool is_full = y.count - i >= kRowGroup;
      const auto group =
          adds || k > 0 ? (is_full ? combine_group<kRowGroup, true, kBytes, T> : combine_group<1, true, kBytes, T>)
                        : (is_full ? combine_group<kRowGroup, false, kBytes, T> : combine_group<1, false, kBytes, T>);
      group({y.clamped(i), y.count - i, y.stride}, {x.clamped(k), x.count - k, x.stride}, weights.from(i, k), sign,
            length);
      i += is_full ? kRowGroup : 1;
    }
  }
}

}  // namespace tutti::cpu
