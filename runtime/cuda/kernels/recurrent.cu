#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/kernels/pack.cuh"
#include "runtime/math/divisor.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/recurrent.h"

// A turn is one product and one launch with a thread for each unit of each sample. cuDNN's recurrent layers take their
// sequences' lengths from the host, so a captured graph could not follow a mask.
namespace tutti::cuda {
namespace {

using ops::Recurrence;
using ops::RecurrenceGradient;

// One step of one direction.
struct Turn {
  ops::RecurrenceSizes size;
  math::Divisor units;
  std::int64_t direction;
  std::int64_t step;
  bool is_first;  // the states count as zero, whatever the workspace holds
  const std::int32_t* mask;

  // Where a unit lies. Each of its further gates lies size.units later.
  struct Place {
    bool is_real;
    std::int64_t unit;
    std::int64_t in_state, in_state_gates;        // [N, H] and [N, G H]
    std::int64_t in_sequence, in_sequence_gates;  // [N, T, H] and [N, T, G H]
    std::int64_t in_y;
  };

  template <int kGates, class Body>
  __device__ void for_each_unit(Body body) const {
    for (std::int64_t index = thread_in_grid(); index < size.samples * size.units; index += threads_in_grid()) {
      const math::Division at = units.divide(index);
      const std::int64_t row = at.quotient * size.steps + step;
      const auto in_row = [&](std::int64_t block) { return block * size.units + at.remainder; };
      body(Place{mask == nullptr || mask[row] != 0, at.remainder, index, in_row(at.quotient * kGates), in_row(row),
                 in_row(row * kGates), in_row(row * size.directions + direction)});
    }
  }
};

template <class T>
struct ForwardOperands {
  const T *input, *bias;
  T *y, *gates, *previous;
  Wide<T>* memo;
  T* output;  // the states, and the product of the first with the weight
  Wide<T>* carry;
  const Wide<T>* sums;
};

template <class T, class Cell>
__global__ void apply_gates(Turn turn, ForwardOperands<T> data) {
  constexpr int kGates = Cell::kGates;
  const std::int64_t units = turn.size.units;
  turn.for_each_unit<kGates>([&](const Turn::Place& at) {
    T output = turn.is_first ? T{} : data.output[at.in_state];
    Wide<T> carry = turn.is_first ? 0 : data.carry[at.in_state];
    if (data.previous != nullptr) data.previous[at.in_sequence] = output;
    if (at.is_real) {
      Pack<Wide<T>, kGates> input;
      Pack<Wide<T>, kGates> hidden;
      unrolled<kGates>([&](int gate) {
        input[gate] = data.input[at.in_sequence_gates + gate * units];
        hidden[gate] = turn.is_first ? 0 : data.sums[at.in_state_gates + gate * units];
        if (data.bias != nullptr) hidden[gate] += data.bias[at.unit + gate * units];
      });
      const auto result = Cell::step(input, hidden, carry);
      output = T(result.output);
      carry = result.carry;
      if (data.gates != nullptr) {
        unrolled<kGates>([&](int gate) { data.gates[at.in_sequence_gates + gate * units] = T(result.gates[gate]); });
        data.memo[at.in_sequence] = result.memo;
      }
    }
    data.y[at.in_y] = at.is_real ? output : T{};
    data.output[at.in_state] = output;
    data.carry[at.in_state] = carry;
  });
}

template <class T>
struct BackwardOperands {
  const T *gates, *previous, *dy;
  const Wide<T>* memo;
  T *d_input, *d_hidden;
  T* d_sums;  // this step's d_hidden, whose product with the weight is then added to d_output
  Wide<T>* d_cell;
  Wide<T>* d_output;
};

template <class T, class Cell>
__global__ void undo_gates(Turn turn, BackwardOperands<T> data) {
  constexpr int kGates = Cell::kGates;
  const std::int64_t units = turn.size.units;
  turn.for_each_unit<kGates>([&](const Turn::Place& at) {
    math::CellGradients<Wide<T>, kGates> result{};
    if (!turn.is_first) {
      result.previous_output = data.d_output[at.in_state];
      result.cell = data.d_cell[at.in_state];
    }
    if (at.is_real) {
      Pack<Wide<T>, kGates> gates;
      unrolled<kGates>([&](int gate) { gates[gate] = data.gates[at.in_sequence_gates + gate * units]; });
      result = Cell::gradients(gates, data.memo[at.in_sequence], Wide<T>(data.previous[at.in_sequence]),
                               result.previous_output + data.dy[at.in_y], result.cell);
    }
    unrolled<kGates>([&](int gate) {
      data.d_input[at.in_sequence_gates + gate * units] = T(result.input[gate]);
      if (!Cell::kAddsProducts) data.d_hidden[at.in_sequence_gates + gate * units] = T(result.hidden[gate]);
      data.d_sums[at.in_state_gates + gate * units] = T(result.hidden[gate]);
    });
    data.d_output[at.in_state] = result.previous_output;
    data.d_cell[at.in_state] = result.cell;
  });
}

// A turn's product with the weight, as the device's kernel for a linear op, and the workspace that a pass keeps from
// turn to turn: the product's factor and its wide result, and one wide [N, H] that the product does not touch.
template <class T>
class TurnProduct {
 public:
  TurnProduct(const KernelRequest& request, const ops::RecurrenceSizes& size, const TensorType& weight, bool backward) {
    const Shape outputs{size.samples, size.units};
    const Shape sums{size.samples, weight.shape[0]};
    const TensorType factor{backward ? sums : outputs, weight.dtype};
    const TensorType result{backward ? outputs : sums, master_dtype(weight.dtype)};
    Graph graph;
    graph.enter_layer(request.node.layer);
    Node& node =
        graph.add_node(backward ? make_op<ops::LinearInputGradient>() : make_op<ops::Linear>(),
                       {graph.add_tensor(factor), graph.add_tensor(weight), kNoTensor}, {graph.add_tensor(result)});
    node.accumulates[0] = backward;
    kernel_ = request.device.prepare(graph, node);
    result_at_ = round_up(factor.bytes(), kAlignment);
    state_at_ = result_at_ + round_up(result.bytes(), kAlignment);
    own_bytes_ = state_at_ + round_up(TensorType{outputs, result.dtype}.bytes(), kAlignment);
  }

  [[nodiscard]] std::size_t workspace_bytes() const { return own_bytes_ + kernel_->workspace_bytes(); }

  static T* factor(std::byte* workspace) { return reinterpret_cast<T*>(workspace); }
  Wide<T>* result(std::byte* workspace) const { return reinterpret_cast<Wide<T>*>(workspace + result_at_); }
  Wide<T>* state(std::byte* workspace) const { return reinterpret_cast<Wide<T>*>(workspace + state_at_); }

  void run(const std::byte* weight, std::byte* workspace) {
    operands_.inputs[0] = workspace;
    operands_.inputs[1] = weight;
    operands_.outputs[0] = workspace + result_at_;
    operands_.workspace = workspace + own_bytes_;
    kernel_->run(operands_);
  }

 private:
  KernelPointer kernel_;
  std::size_t result_at_, state_at_, own_bytes_;
  Operands operands_{{nullptr, nullptr, nullptr}, {nullptr}};
};

template <class T>
KernelPointer recurrence(const Recurrence& op, const KernelRequest& request) {
  const ops::RecurrenceSizes size(request.output(Recurrence::kY), request.input(Recurrence::kWeight));
  const auto kernel = math::with_cell(op.cell, []<class Cell>(Cell) { return &apply_gates<T, Cell>; });
  const Launch launch = launch_for(request, size.samples * size.units);
  TurnProduct<T> product(request, size, request.input(Recurrence::kWeight), false);
  const std::size_t workspace_bytes = product.workspace_bytes();
  auto run = [=, units = math::Divisor(size.units), product = std::move(product)](const Operands& operands) mutable {
    for (std::int64_t direction = 0; direction < size.directions; ++direction) {
      const auto own = [=](std::size_t operand) { return Recurrence::of_direction(operand, direction); };
      const ForwardOperands<T> data{operands.in<T>(own(Recurrence::kInput)),
                                    operands.in<T>(own(Recurrence::kBias)),
                                    operands.out<T>(Recurrence::kY),
                                    operands.out<T>(own(Recurrence::kGates)),
                                    operands.out<T>(own(Recurrence::kPrevious)),
                                    operands.out<Wide<T>>(own(Recurrence::kMemo)),
                                    product.factor(operands.workspace),
                                    product.state(operands.workspace),
                                    product.result(operands.workspace)};
      const auto* mask = operands.in<std::int32_t>(Recurrence::kMask);
      for (std::int64_t turn = 0; turn < size.steps; ++turn) {
        if (turn > 0) product.run(operands.inputs[own(Recurrence::kWeight)], operands.workspace);
        launch(kernel, Turn{size, units, direction, size.step(direction, turn), turn == 0, mask}, data);
      }
    }
  };
  return make_kernel(std::move(run), workspace_bytes);
}

template <class T>
KernelPointer recurrence_gradient(const RecurrenceGradient& op, const KernelRequest& request) {
  const ops::RecurrenceSizes size(request.input(RecurrenceGradient::kDy), request.input(RecurrenceGradient::kWeight));
  const auto kernel = math::with_cell(op.cell, []<class Cell>(Cell) { return &undo_gates<T, Cell>; });
  const Launch launch = launch_for(request, size.samples * size.units);
  const std::int64_t direction = op.direction;
  TurnProduct<T> product(request, size, request.input(RecurrenceGradient::kWeight), true);
  const std::size_t workspace_bytes = product.workspace_bytes();
  auto run = [=, units = math::Divisor(size.units), product = std::move(product)](const Operands& operands) mutable {
    const BackwardOperands<T> data{operands.in<T>(RecurrenceGradient::kGates),
                                   operands.in<T>(RecurrenceGradient::kPrevious),
                                   operands.in<T>(RecurrenceGradient::kDy),
                                   operands.in<Wide<T>>(RecurrenceGradient::kMemo),
                                   operands.out<T>(0),
                                   operands.out<T>(1),
                                   product.factor(operands.workspace),
                                   product.state(operands.workspace),
                                   product.result(operands.workspace)};
    const auto* mask = operands.in<std::int32_t>(RecurrenceGradient::kMask);
    for (std::int64_t turn = 0; turn < size.steps; ++turn) {
      if (turn > 0) product.run(operands.inputs[RecurrenceGradient::kWeight], operands.workspace);
      launch(kernel, Turn{size, units, direction, size.step(1 - direction, turn), turn == 0, mask}, data);
    }
  };
  return make_kernel(std::move(run), workspace_bytes);
}

}  // namespace

void add_recurrent_kernels(KernelTable& table) {
  table.add<Recurrence>(recurrence<float>, recurrence<double>, recurrence<BFloat16>, recurrence<Float16>);
  table.add<RecurrenceGradient>(recurrence_gradient<float>, recurrence_gradient<double>, recurrence_gradient<BFloat16>,
                                recurrence_gradient<Float16>);
}

}  // namespace tutti::cuda
