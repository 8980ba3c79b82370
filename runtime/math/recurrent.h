#pragma once

#include <array>
#include <cstdint>

#include "runtime/math/gate_functions.h"

// One step of one unit of a recurrent layer. `input` and `hidden` are the products with weight_ih and weight_hh, biases
// included, in PyTorch's order of gates. The carry is the state that the next step reads without a product.
namespace tutti::math {

template <class T, int kGates>
struct CellStep {
  T output, carry;
  std::array<T, kGates> gates;  // these two are what the gradient needs
  T memo;
};

template <class T, int kGates>
struct CellGradients {
  std::array<T, kGates> input, hidden;
  T previous_output;  // without the part that goes through weight_hh
  T cell;
};

// Its carry is the cell, and its memo the cell before the step.
struct Lstm {
  static constexpr int kGates = 4;
  static constexpr bool kAddsProducts = true;  // so both have one gradient

  template <class T>
  TUTTI_PORTABLE static CellStep<T, 4> step(const std::array<T, 4>& input, const std::array<T, 4>& hidden, T carry) {
    const T in = gate_sigmoid(input[0] + hidden[0]);
    const T forget = gate_sigmoid(input[1] + hidden[1]);
    const T fresh = gate_tanh(input[2] + hidden[2]);
    const T out = gate_sigmoid(input[3] + hidden[3]);
    const T cell = forget * carry + in * fresh;
    return {out * gate_tanh(cell), cell, {in, forget, fresh, out}, carry};
  }

  template <class T>
  TUTTI_PORTABLE static CellGradients<T, 4> gradients(const std::array<T, 4>& gates, T memo, T /*previous_output*/,
                                                      T d_output, T d_cell) {
    const auto [in, forget, fresh, out] = gates;
    const T squashed = gate_tanh(forget * memo + in * fresh);
    d_cell += d_output * out * Tanh::slope(squashed);
    const std::array<T, 4> sums{d_cell * fresh * Sigmoid::slope(in), d_cell * memo * Sigmoid::slope(forget),
                                d_cell * in * Tanh::slope(fresh), d_output * squashed * Sigmoid::slope(out)};
    return {sums, sums, 0, d_cell * forget};
  }
};

// Its carry is the output, and its memo the hidden product that the reset gate scales.
struct Gru {
  static constexpr int kGates = 3;
  static constexpr bool kAddsProducts = false;

  template <class T>
  TUTTI_PORTABLE static CellStep<T, 3> step(const std::array<T, 3>& input, const std::array<T, 3>& hidden, T carry) {
    const T reset = gate_sigmoid(input[0] + hidden[0]);
    const T keep = gate_sigmoid(input[1] + hidden[1]);
    const T fresh = gate_tanh(input[2] + reset * hidden[2]);
    const T output = fresh + keep * (carry - fresh);
    return {output, output, {reset, keep, fresh}, hidden[2]};
  }

  template <class T>
  TUTTI_PORTABLE static CellGradients<T, 3> gradients(const std::array<T, 3>& gates, T memo, T previous_output,
                                                      T d_output, T /*d_cell*/) {
    const auto [reset, keep, fresh] = gates;
    const T d_fresh = d_output * (1 - keep) * Tanh::slope(fresh);
    const T d_keep = d_output * (previous_output - fresh) * Sigmoid::slope(keep);
    const T d_reset = d_fresh * memo * Sigmoid::slope(reset);
    return {{d_reset, d_keep, d_fresh}, {d_reset, d_keep, d_fresh * reset}, d_output * keep, 0};
  }
};

enum class CellKind : std::uint8_t { lstm, gru };

template <class Body>
auto with_cell(CellKind kind, Body body) {
  return kind == CellKind::lstm ? body(Lstm{}) : body(Gru{});
}

inline int gate_count(CellKind kind) {
  return with_cell(kind, []<class Cell>(Cell) { return Cell::kGates; });
}

}  // namespace tutti::math
