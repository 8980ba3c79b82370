#include "runtime/cpu/kernels/recurrent.h"

namespace tutti::cpu {
namespace recurrent {
namespace {

using ops::Recurrence;
using ops::RecurrenceSizes;

template <class T, class Cell>
class Forward {
 public:
  Forward(const RecurrenceSizes& size, Scratch<T>& scratch, Factors factors)
      : size_(size),
        factors_(factors),
        gate_values_(packed_values<T>(packed_depth(size.units, factors), size.units)),
        packed_(scratch.values(kGates * gate_values_)),
        outputs_{scratch.rows(size.samples, size.units), scratch.rows(size.samples, size.units)},
        carry_(scratch.rows(size.samples, size.units)),
        sums_(scratch.rows(size.samples, (kGates + 1) * size.units)) {}

  void run(const Operands& operands) {
    operands_ = &operands;
    for (direction_ = 0; direction_ < size_.directions; ++direction_) take_turns<T>(size_, *this);
  }

  void start(Share share) const {
    const Matrix<T> weight = Matrix<T>{in(Recurrence::kWeight), size_.units}.transposed();
    for (int gate = 0; gate < kGates; ++gate) {
      pack_columns(weight.from(0, gate * size_.units + share.units.begin), size_.units, share.units.size(),
                   packed(gate, share), factors_);
    }
    clear(outputs_[0], share);
    clear(carry_, share);
  }

  void take(std::int64_t turn, Share share) const {
    const Rows<T> before = outputs_[turn % 2];
    const T* bias = in(Recurrence::kBias);
    for (int index = 0; index < kGates; ++index) {
      const int gate = turn % 2 == 0 ? index : kGates - 1 - index;  // first the weights that are still in the cache
      const std::int64_t column = gate * size_.units + share.units.begin;
      packed_gemm(Product<T>{share.samples.size(),
                             share.units.size(),
                             size_.units,
                             {before[share.samples.begin], before.stride},
                             {packed(gate, share), 0},
                             sums_[share.samples.begin] + column,
                             sums_.stride,
                             false,
                             bias == nullptr ? nullptr : bias + column},
                  factors_);
    }
    vectorized([=, this](auto) {
      for (std::int64_t sample = share.samples.begin; sample < share.samples.end; ++sample) {
        apply_gates(sample, size_.step(direction_, turn), share.units, before[sample], outputs_[1 - turn % 2][sample]);
      }
    });
  }

 private:
  static constexpr int kGates = Cell::kGates;

  [[nodiscard]] const T* in(Recurrence::Input operand) const {
    return operands_->in<T>(Recurrence::of_direction(operand, direction_));
  }
  [[nodiscard]] T* out(Recurrence::Output operand) const {
    return operands_->out<T>(Recurrence::of_direction(operand, direction_));
  }
  [[nodiscard]] T* packed(int gate, Share share) const {
    return packed_ + gate * gate_values_ + share.units.begin * packed_depth(size_.units, factors_);
  }

  void apply_gates(std::int64_t sample, std::int64_t step, Range own, const T* before, T* after) const {
    const std::int64_t units = size_.units;
    const std::int64_t row = sample * size_.steps + step;
    const bool saves = out(Recurrence::kGates) != nullptr;
    const auto* mask = operands_->in<std::int32_t>(Recurrence::kMask);
    T* y = operands_->out<T>(Recurrence::kY) + (row * size_.directions + direction_) * units;
    T* previous = saves ? out(Recurrence::kPrevious) + row * units : nullptr;
    if (saves) std::copy(before + own.begin, before + own.end, previous + own.begin);
    if (mask != nullptr && mask[row] == 0) {
      std::copy(before + own.begin, before + own.end, after + own.begin);
      std::fill(y + own.begin, y + own.end, T(0));
      return;
    }
    const T* input = in(Recurrence::kInput) + row * kGates * units;
    T* sums = sums_[sample];
    T* carry = carry_[sample];
    // What is not saved overwrites the sums.
    T* gates = saves ? out(Recurrence::kGates) + row * kGates * units : sums;
    T* memo = saves ? out(Recurrence::kMemo) + row * units : sums + kGates * units;
    const std::int64_t ahead = sample + 1 < size_.samples ? size_.steps * units : 0;
    const std::int64_t saved_ahead = saves ? ahead : 0;
    const std::array<const T*, 2> wide{input + ahead * kGates, gates + saved_ahead * kGates};
    const std::array<const T*, 3> narrow{y + ahead * size_.directions, memo + saved_ahead,
                                         saves ? previous + ahead : memo};
    for_each_unit<Cell>(own, units, wide, narrow, [=](std::int64_t unit) {
      std::array<T, kGates> from_input;
      std::array<T, kGates> from_hidden;
      for_each_gate<Cell>([&](int gate) {
        from_input[gate] = input[gate * units + unit];
        from_hidden[gate] = sums[gate * units + unit];
      });
      const auto result = Cell::step(from_input, from_hidden, carry[unit]);
      for_each_gate<Cell>([&](int gate) { gates[gate * units + unit] = result.gates[gate]; });
      memo[unit] = result.memo;
      carry[unit] = result.carry;
      after[unit] = y[unit] = result.output;
    });
  }

  RecurrenceSizes size_;
  Factors factors_;
  std::int64_t gate_values_;
  T* packed_;
  std::array<Rows<T>, 2> outputs_;  // a turn writes one while other threads still read the other
  Rows<T> carry_, sums_;
  const Operands* operands_ = nullptr;
  std::int64_t direction_ = 0;
};

template <class T>
KernelPointer recurrence(const Recurrence& op, const KernelRequest& request) {
  const RecurrenceSizes size(request.output(Recurrence::kY), request.input(Recurrence::kWeight));
  return math::with_cell(
      op.cell, [&]<class Cell>(Cell) { return pass_kernel<T, Forward<T, Cell>>(size, factors_for(request)); });
}

}  // namespace
}  // namespace recurrent

void add_recurrent_kernels(KernelTable& table) {
  table.add<ops::Recurrence>(recurrent::recurrence<float>, recurrent::recurrence<double>);
  recurrent::add_gradient_kernels(table);
  recurrent::add_last_step_kernels(table);
}

}  // namespace tutti::cpu
