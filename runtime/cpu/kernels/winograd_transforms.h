#pragma once

#include <array>
#include <cstdint>

#include "runtime/cpu/vectorize.h"

// Winograd's minimal filtering (Lavin and Gray, 2016). A tile of outputs is A' [(G filter G') * (B' inputs B)] A, which
// takes one multiplication for each pair of interpolation points. For use inside vectorized().
namespace tutti::cpu::winograd {

// Outputs along each axis of a tile. One more would double the rounding error.
constexpr int tile_for(std::int64_t taps) { return taps == 3 ? 4 : 3; }

template <int kTaps>
struct Transforms {
  static constexpr int kTile = tile_for(kTaps);
  static constexpr int kPoints = kTile + kTaps - 1;

  // A row for each point: 0 if their count is even, then pairs of p and -p, then infinity. The second row of a pair is
  // not read, but taken as the first with its odd columns negated.
  template <int kColumns>
  using Table = std::array<std::array<float, kColumns>, kPoints>;

  // Of all sixteenths, these amplify rounding errors least: about 5 times for 3 taps, and 10 times for 5.
  static constexpr double point(int row) {
    return (kTaps == 3 ? std::array{0, 11, -11, 23, -23, 0} : std::array{5, -5, 14, -14, 26, -26})[row] / 16.0;
  }

  // B'. A row has the coefficients of the polynomial whose roots are all other finite points.
  static constexpr Table<kPoints> for_inputs() {
    Table<kPoints> table{};
    for (int row = 0; row < kPoints; ++row) {
      std::array<double, kPoints> product{1};
      for (int root = 0; root < kPoints - 1; ++root) {
        for (int i = kPoints - 1; root != row && i >= 0; --i)
          product[i] = (i > 0 ? product[i - 1] : 0) - point(root) * product[i];
      }
      for (int i = 0; i < kPoints; ++i) table[row][i] = static_cast<float>(product[i]);
    }
    return table;
  }

  // The points' powers, which are A. Over that polynomial's value at the point, they are G.
  template <int kColumns>
  static constexpr Table<kColumns> powers(bool divided) {
    Table<kColumns> table{};
    for (int row = 0; row < kPoints - 1; ++row) {
      double value = 1;
      for (int root = 0; divided && root < kPoints - 1; ++root) value /= root == row ? 1 : point(row) - point(root);
      for (int i = 0; i < kColumns; ++i, value *= point(row)) table[row][i] = static_cast<float>(value);
    }
    table[kPoints - 1][kColumns - 1] = 1;
    return table;
  }

  static constexpr Table<kPoints> kInputs = for_inputs();
  static constexpr Table<kTile> kOutputs = powers<kTile>(false);
  static constexpr Table<kTaps> kFilter = powers<kTaps>(true);
};

// The table times a column of vectors.
template <const auto& kTable>
struct ToPoints {
  static constexpr int kFrom = static_cast<int>(kTable[0].size());
  static constexpr int kTo = static_cast<int>(kTable.size());

  template <class V>
  static void apply(const V* from, V* to) {
    // Sums start at -0, which the compiler may leave out.
    const auto dot = [&](V& sum, int row, int parity) {
      sum.lanes = -typename V::Vector{};
      unrolled<kFrom>([&](int i) {
        if (kTable[row][i] != 0 && (parity < 0 || i % 2 == parity)) sum.lanes += kTable[row][i] * from[i].lanes;
      });
    };
    if constexpr (kTo % 2 == 0) dot(to[0], 0, -1);
    unrolled<(kTo - 1) / 2>([&](int pair) {
      const int row = 2 * pair + 1 - kTo % 2;
      V even;
      V odd;
      dot(even, row, 0);
      dot(odd, row, 1);
      to[row].lanes = even.lanes + odd.lanes;
      to[row + 1].lanes = even.lanes - odd.lanes;
    });
    dot(to[kTo - 1], kTo - 1, -1);
  }
};

// The transposed table times a column of vectors.
template <const auto& kTable>
struct FromPoints {
  static constexpr int kFrom = static_cast<int>(kTable.size());
  static constexpr int kTo = static_cast<int>(kTable[0].size());

  template <class V>
  static void apply(const V* from, V* to) {
    unrolled<kTo>([&](int i) {
      to[i].lanes = -typename V::Vector{};
      if (kFrom % 2 == 0 && kTable[0][i] != 0) to[i].lanes += kTable[0][i] * from[0].lanes;
      unrolled<(kFrom - 1) / 2>([&](int pair) {
        const int row = 2 * pair + 1 - kFrom % 2;
        to[i].lanes += kTable[row][i] *
                       (i % 2 == 0 ? from[row].lanes + from[row + 1].lanes : from[row].lanes - from[row + 1].lanes);
      });
      if (kTable[kFrom - 1][i] != 0) to[i].lanes += kTable[kFrom - 1][i] * from[kFrom - 1].lanes;
    });
  }
};

// Applies a step along both axes of the square that load(row, column, vector) gives, and hands each result to store().
template <class Step, class V, class Load, class Store>
void transform(Load load, Store store) {
  std::array<std::array<V, Step::kFrom>, Step::kTo> half;
#pragma GCC unroll 1
  for (int column = 0; column < Step::kFrom; ++column) {
    std::array<V, Step::kFrom> from;
    std::array<V, Step::kTo> to;
    unrolled<Step::kFrom>([&](int row) { load(row, column, from[row]); });
    Step::apply(from.data(), to.data());
    unrolled<Step::kTo>([&](int row) { half[row][column].lanes = to[row].lanes; });
  }
#pragma GCC unroll 1
  for (int row = 0; row < Step::kTo; ++row) {
    std::array<V, Step::kTo> to;
    Step::apply(half[row].data(), to.data());
    unrolled<Step::kTo>([&](int column) { store(row, column, to[column]); });
  }
}

}  // namespace tutti::cpu::winograd
