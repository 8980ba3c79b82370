#include "runtime/cpu/kernels/recurrent.h"

namespace tutti::cpu::recurrent {
namespace {

using ops::RecurrenceGradient;
using ops::RecurrenceSizes;

template <class T, class Cell>
class Backward {
 public:
  Backward(const RecurrenceSizes& size, Scratch<T>& scratch, Factors factors, std::int64_t direction)
      : size_(size),
        factors_(factors),
        direction_(direction),
        depth_(kGates * size.units),
        packed_(scratch.values(packed_values<T>(packed_depth(depth_, factors), size.units))),
        d_sums_{scratch.rows(size.samples, depth_), scratch.rows(size.samples, depth_)},
        d_output_(scratch.rows(size.samples, size.units)),
        d_cell_(scratch.rows(size.samples, size.units)) {}

  void run(const Operands& operands) {
    operands_ = &operands;
    take_turns<T>(size_, *this);
  }

  void start(Share share) const {
    pack_columns<T>({in(RecurrenceGradient::kWeight) + share.units.begin, size_.units}, depth_, share.units.size(),
                    packed(share), factors_);
    clear(d_output_, share);
    clear(d_cell_, share);
  }

  void take(std::int64_t turn, Share share) const {
    if (const Rows<T> later = d_sums_[turn % 2]; turn > 0) {
      packed_gemm(Product<T>{share.samples.size(),
                             share.units.size(),
                             depth_,
                             {later[share.samples.begin], later.stride},
                             {packed(share), 0},
                             d_output_[share.samples.begin] + share.units.begin,
                             d_output_.stride,
                             true},
                  factors_);
    }
    vectorized([=, this](auto) {
      for (std::int64_t sample = share.samples.begin; sample < share.samples.end; ++sample) {
        undo_gates(sample, size_.step(1 - direction_, turn), share.units, d_sums_[1 - turn % 2][sample]);
      }
    });
  }

 private:
  static constexpr int kGates = Cell::kGates;

  [[nodiscard]] const T* in(RecurrenceGradient::Input operand) const { return operands_->in<T>(operand); }
  [[nodiscard]] T* packed(Share share) const { return packed_ + share.units.begin * packed_depth(depth_, factors_); }

  void undo_gates(std::int64_t sample, std::int64_t step, Range own, T* d_sums) const {
    const std::int64_t units = size_.units;
    const std::int64_t row = sample * size_.steps + step;
    const auto* mask = operands_->in<std::int32_t>(RecurrenceGradient::kMask);
    T* d_input = operands_->out<T>(0) + row * depth_;
    T* d_hidden = operands_->out<T>(Cell::kAddsProducts ? 0 : 1) + row * depth_;
    if (mask != nullptr && mask[row] == 0) {
      for (T* gradient : {d_input, d_hidden, d_sums}) {
        for (int gate = 0; gate < kGates; ++gate) std::fill_n(gradient + gate * units + own.begin, own.size(), T(0));
      }
      return;
    }
    const T* gates = in(RecurrenceGradient::kGates) + row * depth_;
    const T* memo = in(RecurrenceGradient::kMemo) + row * units;
    const T* previous = in(RecurrenceGradient::kPrevious) + row * units;
    const T* dy = in(RecurrenceGradient::kDy) + (row * size_.directions + direction_) * units;
    T* d_output = d_output_[sample];
    T* d_cell = d_cell_[sample];
    const std::int64_t ahead = sample + 1 < size_.samples ? size_.steps * units : 0;
    const std::array<const T*, 2> wide{gates + ahead * kGates, d_hidden + ahead * kGates};
    const std::array narrow{dy + ahead * size_.directions, memo + ahead,
                            (Cell::kAddsProducts ? memo : previous) + ahead};
    for_each_unit<Cell>(own, units, wide, narrow, [=](std::int64_t unit) {
      std::array<T, kGates> saved;
      for_each_gate<Cell>([&](int gate) { saved[gate] = gates[gate * units + unit]; });
      const auto result = Cell::gradients(saved, memo[unit], previous[unit], d_output[unit] + dy[unit], d_cell[unit]);
      for_each_gate<Cell>([&](int gate) {
        d_input[gate * units + unit] = result.input[gate];
        d_sums[gate * units + unit] = result.hidden[gate];
        if constexpr (!Cell::kAddsProducts) d_hidden[gate * units + unit] = result.hidden[gate];
      });
      d_output[unit] = result.previous_output;
      d_cell[unit] = result.cell;
    });
  }

  RecurrenceSizes size_;
  Factors factors_;
  std::int64_t direction_, depth_;
  T* packed_;
  std::array<Rows<T>, 2> d_sums_;  // a turn writes one while other threads still read the other
  Rows<T> d_output_, d_cell_;
  const Operands* operands_ = nullptr;
};

template <class T>
KernelPointer recurrence_gradient(const RecurrenceGradient& op, const KernelRequest& request) {
  const RecurrenceSizes size(request.input(RecurrenceGradient::kDy), request.input(RecurrenceGradient::kWeight));
  return math::with_cell(op.cell, [&]<class Cell>(Cell) {
    return pass_kernel<T, Backward<T, Cell>>(size, factors_for(request), op.direction);
  });
}

}  // namespace

void add_gradient_kernels(KernelTable& table) {
  table.add<RecurrenceGradient>(recurrence_gradient<float>, recurrence_gradient<double>);
}

}  // namespace tutti::cpu::recurrent
