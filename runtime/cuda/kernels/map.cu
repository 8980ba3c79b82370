// An interpreter, so that the cluster needs no compiler. Each step works on a few values a thread, which spreads its
// cost and keeps several loads in flight.

#include <bit>

#include "runtime/cuda/kernels/any_dtype.cuh"
#include "runtime/cuda/kernels/bytes.cuh"
#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/kernels/map_program.h"

namespace tutti::cuda {
namespace {

using math::Combine;
using math::Function;
using ops::Map;

constexpr std::size_t kRegisterBytes = kPackBytes * kBlockSize;  // of one register, for a block
constexpr std::size_t kTotalsBytes = sizeof(double) * kBlockSize;
constexpr int kMostSharedRegisters = 11;  // with the totals, they fit the 48 KiB that every GPU gives a block

template <class T>
using Indices = Pack<std::int64_t, kPackSize<T>>;

// A MapProgram on the device, and a node's operands.
struct Machine {
  const MapProgram::Step* steps;
  const MapProgram::Axis* axes;
  int step_count;
  MapProgram::Walk output;
  DType dtype;
  bool accumulate;
  std::int64_t spilled_bytes;  // for each block, if its registers do not fit its shared memory
  std::byte* spilled = nullptr;
  std::byte* y = nullptr;
  std::array<const std::byte*, Map::kMostInputs + 1> operands{};

  template <std::size_t N>
  __device__ __forceinline__ Pack<std::int64_t, N> places(MapProgram::Walk walk, Pack<std::int64_t, N> indices) const {
    Pack<std::int64_t, N> places;
    unrolled<N>([&](int i) { places[i] = walk.offset; });
#pragma unroll 1
    for (int index = walk.first_axis; index < walk.last_axis; ++index) {
      const MapProgram::Axis axis = axes[index];
      unrolled<N>([&](int i) {
        const math::Division division = axis.length.divide(indices[i]);
        indices[i] = division.quotient;
        places[i] += division.remainder * axis.stride;
      });
    }
    const std::int64_t stride = axes[walk.last_axis].stride;
    unrolled<N>([&](int i) { places[i] += indices[i] * stride; });
    return places;
  }

  // Gives the results, which lie kBlockSize apart. Registers are memory, since the steps choose among them.
  template <class T>
  __device__ __forceinline__ const T* evaluate(const Indices<T>& indices) const {
    constexpr int N = kPackSize<T>;
    std::byte* of_block =
        spilled_bytes > 0 ? spilled + blockIdx.x * spilled_bytes : shared_memory<std::byte>() + kTotalsBytes;
    const auto lanes_of = [own = reinterpret_cast<T*>(of_block) + threadIdx.x](int index) {
      return own + index * N * kBlockSize;
    };
    T* result = nullptr;
#pragma unroll 1
    for (int index = 0; index < step_count; ++index) {
      const MapProgram::Step& step = steps[index];
      const Function function = step.function;
      const T *a = lanes_of(step.a), *b = lanes_of(step.b), *c = lanes_of(step.c);
      result = lanes_of(step.result);
      const auto set = [&](auto value) {
        Pack<T, N> values;
        unrolled<N>([&](int i) { values[i] = T(value(i)); });
        unrolled<N>([&](int i) { result[i * kBlockSize] = values[i]; });
      };
      if (function == Function::constant) {
        set([number = T(step.number)](int) { return number; });
      } else if (function == Function::input || function == Function::position) {
        const Indices<T> at = places(step.walk, indices);
        if (function == Function::position) {
          set([&](int i) { return at[i]; });
        } else {
          with_stored_values(operands[step.operand], step.dtype, [&]<class Stored>(const Stored* x) {
            set([&](int i) { return Wide<Stored>(x[at[i]]); });
          });
        }
      } else if (function == Function::add) {
        set([&](int i) { return a[i * kBlockSize] + b[i * kBlockSize]; });
      } else if (function == Function::multiply) {
        set([&](int i) { return a[i * kBlockSize] * b[i * kBlockSize]; });
      } else {
#pragma unroll 1
        for (int i = 0; i < N * kBlockSize; i += kBlockSize) result[i] = math::evaluate(function, a[i], b[i], c[i]);
      }
    }
    return result;
  }

  // value(i) for the first `count` of the outputs.
  template <class T, std::size_t N, class Value>
  __device__ __forceinline__ void store(const Pack<std::int64_t, N>& outputs, int count, Value value) const {
    const Pack<std::int64_t, N> at = places(output, outputs);
    with_stored_values(y, dtype, [&]<class Stored>(Stored* to) {
      unrolled<N>([&](int i) {
        if (i < count)
          to[at[i]] = math::stored_as<Stored>(accumulate ? T(Wide<Stored>(to[at[i]])) + value(i) : value(i));
      });
    });
  }

  __device__ __forceinline__ void store_total(std::int64_t index, double total) const {
    store<double>(Pack<std::int64_t, 1>{index}, 1, [&](int) { return total; });
  }
};

// A thread's next few of first, first + step, and so on. Past `end`, the first stands in.
template <class T>
struct Batch {
  Indices<T> indices;
  int count = 0;

  __device__ __forceinline__ Batch(std::int64_t first, std::int64_t step, std::int64_t end) {
    unrolled<kPackSize<T>>([&](int i) {
      const bool is_real = first + i * step < end;
      indices[i] = is_real ? first + i * step : first;
      count += is_real ? 1 : 0;
    });
  }
};

template <class T>
__global__ void __launch_bounds__(kBlockSize) map_values(const __grid_constant__ Machine machine, std::int64_t count) {
  constexpr std::int64_t kPerBlock = kPackSize<T> * kBlockSize;
  for (std::int64_t first = blockIdx.x * kPerBlock + threadIdx.x; first < count; first += gridDim.x * kPerBlock) {
    const Batch<T> batch(first, kBlockSize, count);
    const T* results = machine.evaluate<T>(batch.indices);
    machine.store<T>(batch.indices, batch.count, [&](int i) { return results[i * kBlockSize]; });
  }
}

// A block takes a group of outputs, and gives each of them `lanes` threads. If the groups are too few for the GPU, each
// has several blocks, whose parts a second launch joins.
struct Reduction {
  Combine combine;
  std::int64_t outputs, terms;
  bool lanes_adjoin;  // else neighbouring threads have neighbouring outputs
  unsigned lanes = 1;
  std::int64_t groups, parts;

  Reduction(const Map& map, const MapProgram& program, int pack, std::int64_t blocks)
      : combine(map.combine),
        outputs(program.outputs),
        terms(program.terms),
        lanes_adjoin(!map.shape.empty() && map.output.strides.back() == 0) {
    // Either way, a warp reads neighbours in memory.
    const std::int64_t least = lanes_adjoin ? kWarpSize : 1;
    const std::int64_t most =
        kBlockSize / (lanes_adjoin ? 1 : std::bit_ceil<std::uint64_t>(std::min<std::int64_t>(outputs, kWarpSize)));
    while (lanes < most && std::int64_t{lanes} * pack < terms &&
           (lanes < least || outputs * lanes < blocks * kBlockSize))
      lanes *= 2;
    groups = ceil_div<std::int64_t>(outputs, kBlockSize / lanes);
    constexpr std::int64_t kLeastBatches = 4;  // for each thread of a part
    parts = std::max<std::int64_t>(std::min(blocks / groups, terms / (kLeastBatches * pack * lanes)), 1);
  }
};

template <class T>
__global__ void __launch_bounds__(kBlockSize)
    reduce_values(const __grid_constant__ Machine machine, Reduction plan, double* of_parts) {
  const unsigned per_block = kBlockSize / plan.lanes;
  const unsigned lane = plan.lanes_adjoin ? threadIdx.x % plan.lanes : threadIdx.x / per_block;
  const unsigned member = plan.lanes_adjoin ? threadIdx.x / plan.lanes : threadIdx.x % per_block;
  const std::int64_t step = plan.parts * plan.lanes;
  double* own = shared_memory<double>() + threadIdx.x;
  for (std::int64_t group = blockIdx.x / plan.parts; group < plan.groups; group += gridDim.x / plan.parts) {
    const std::int64_t part = blockIdx.x % plan.parts;
    const std::int64_t output = group * per_block + member;
    const std::int64_t end = output < plan.outputs ? (output + 1) * plan.terms : 0;
    double total = math::identity_of<double>(plan.combine);
    for (std::int64_t first = output * plan.terms + part * plan.lanes + lane; first < end;
         first += kPackSize<T> * step) {
      const Batch<T> batch(first, step, end);
      const T* results = machine.evaluate<T>(batch.indices);
      T few = results[0];  // fp64 is slow on many GPUs
      for (int i = 1; i < batch.count; ++i) few = math::combined(plan.combine, few, results[i * kBlockSize]);
      total = math::combined(plan.combine, total, double{few});
    }
    // Each lane hands its total over once, so no round writes what another may still be reading.
    for (unsigned half = plan.lanes / 2; half > 0; half /= 2) {
      if (lane >= half && lane < 2 * half) *own = total;
      __syncthreads();
      if (lane < half) total = math::combined(plan.combine, total, own[plan.lanes_adjoin ? half : half * per_block]);
    }
    if (plan.lanes > 1) __syncthreads();
    if (lane > 0 || output >= plan.outputs) continue;
    if (plan.parts == 1) machine.store_total(output, total);
    if (plan.parts > 1) of_parts[part * plan.outputs + output] = total;
  }
}

__global__ void join_parts(const __grid_constant__ Machine machine, Reduction plan, const double* of_parts) {
  for (std::int64_t output = thread_in_grid(); output < plan.outputs; output += threads_in_grid()) {
    double total = of_parts[output];
    for (std::int64_t part = 1; part < plan.parts; ++part) {
      total = math::combined(plan.combine, total, of_parts[part * plan.outputs + output]);
    }
    machine.store_total(output, total);
  }
}

template <class T>
class MapKernel : public Kernel {
 public:
  MapKernel(const Map& map, const MapProgram& program, const KernelRequest& request)
      : steps_(request.device, program.steps),
        axes_(request.device, program.axes),
        machine_{steps_.get(),
                 axes_.get(),
                 static_cast<int>(program.steps.size()),
                 program.output,
                 request.output(0).dtype,
                 request.node.accumulates[0],
                 program.registers > kMostSharedRegisters
                     ? static_cast<std::int64_t>(program.registers * kRegisterBytes)
                     : 0},
        plan_(map, program, kPackSize<T>, std::int64_t{request.multiprocessors} * kReductionBlocksPerMultiprocessor),
        bytes_(static_cast<std::int64_t>(request.output(0).bytes())),
        has_base_(map.has_base()),
        clears_(map.rest == Map::Rest::zero && !machine_.accumulate && program.outputs < request.output(0).count()),
        over_bytes_(launch_for_packs<std::byte>(request, bytes_)),
        over_outputs_(launch_for(request, program.outputs)) {
    const bool spills = machine_.spilled_bytes > 0;
    // With several parts, there is a block for each part of each group.
    launch_ = launch_for(
        request,
        plan_.terms > 1 ? plan_.groups * plan_.parts * kBlockSize : ceil_div<std::int64_t>(plan_.outputs, kPackSize<T>),
        spills ? kReductionBlocksPerMultiprocessor : kMapBlocksPerMultiprocessor);
    launch_.shared_bytes = kTotalsBytes + (spills ? 0 : program.registers * kRegisterBytes);
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return spilled_bytes() + (plan_.parts > 1 ? plan_.parts * plan_.outputs * sizeof(double) : 0);
  }

  void run(const Operands& operands) override {
    Machine machine = machine_;
    machine.spilled = operands.workspace;
    machine.y = operands.outputs[0];
    std::copy(operands.inputs.begin(), operands.inputs.end(), machine.operands.begin());
    if (clears_) over_bytes_(copy_bytes, nullptr, machine.y, bytes_);
    if (has_base_ && operands.inputs[0] != machine.y) over_bytes_(copy_bytes, operands.inputs[0], machine.y, bytes_);
    if (plan_.terms == 1) return launch_(map_values<T>, machine, plan_.outputs);
    auto* of_parts = reinterpret_cast<double*>(operands.workspace + spilled_bytes());
    launch_(reduce_values<T>, machine, plan_, of_parts);
    if (plan_.parts > 1) over_outputs_(join_parts, machine, plan_, of_parts);
  }

 private:
  [[nodiscard]] std::size_t spilled_bytes() const { return launch_.grid.x * machine_.spilled_bytes; }

  Constants<MapProgram::Step> steps_;
  Constants<MapProgram::Axis> axes_;
  Machine machine_;
  Reduction plan_;
  std::int64_t bytes_;  // of y
  bool has_base_, clears_;
  Launch over_bytes_, over_outputs_, launch_{};
};

KernelPointer map(const Map& op, const KernelRequest& request) {
  const MapProgram program(op, request);
  if (op.in_doubles) return std::make_unique<MapKernel<double>>(op, program, request);
  return std::make_unique<MapKernel<float>>(op, program, request);
}

}  // namespace

void add_map_kernels(KernelTable& table) { table.add<Map>(map, map, map, map); }

}  // namespace tutti::cuda
