#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/kernels/reduce.cuh"
#include "runtime/cuda/kernels/terms.cuh"
#include "runtime/ops/loss_scale.h"

namespace tutti::cuda {
namespace {

struct StepInputs {
  const ops::StepControl* control;
  const ops::LossTotals* totals;
  const double* squared_norm;
  math::OptimizerSettings settings;
  double gradient_divisor, clip_norm;
};

template <class T, class Rule>
struct ScaledRule {
  Rule rule;
  T scale;
};

// One block for each piece. Its first thread works out the rule, which takes powers and roots in fp64.
// `squares` is null, or gets two sums for each block: of the gradients' plain sum, and of the change.
template <class T, class Rule>
__global__ void apply_rule(const ops::UpdateSegment* pieces, StepInputs step, Terms<T> gradients, T* weights, T* first,
                           T* second, double* squares) {
  if (step.totals->weight == 0) return;
  const ops::UpdateSegment piece = pieces[blockIdx.x];
  auto* shared = shared_memory<ScaledRule<T, Rule>>();
  if (threadIdx.x == 0) {
    *shared = {Rule(math::with_momentum(step.settings, step.control->momentum),
                    {step.control->learning_rate * piece.rate_scale, piece.weight_decay, step.control->optimizer_step}),
               T(math::clipped_scale(step.gradient_divisor / step.totals->weight, step.squared_norm, step.clip_norm))};
  }
  __syncthreads();
  const ScaledRule<T, Rule> own = *shared;
  const bool measures = squares != nullptr && step.control->measures != 0;
  Pack<double, 2> sums{};
  for_each_pack<kPackSize<T>>(piece.values, threadIdx.x, kBlockSize, [&]<int N>(std::int64_t at, Width<N>) {
    const auto gradient = gradients.template sum<N>(at);
    const auto before = load<N>(weights + at);
    auto weight = before;
    auto first_moment = Rule::kMoments > 0 ? load<N>(first + at) : Pack<T, N>{};
    auto second_moment = Rule::kMoments > 1 ? load<N>(second + at) : Pack<T, N>{};
    unrolled<N>([&](int i) { own.rule(weight[i], own.scale * gradient[i], first_moment[i], second_moment[i]); });
    store<N>(weights + at, weight);
    if (Rule::kMoments > 0) store<N>(first + at, first_moment);
    if (Rule::kMoments > 1) store<N>(second + at, second_moment);
    if (!measures) return;
    unrolled<N>([&](int i) {
      const double change = weight[i] - before[i];
      sums[0] += double{gradient[i]} * gradient[i];
      sums[1] += change * change;
    });
  });
  if (!measures) return;
  __syncthreads();  // the sums take the rule's place
  store_block_sums<2>(sums, squares);
}

// One block.
__global__ void finish_norms(StepInputs step, const double* squares, unsigned blocks, ops::UpdateNorms* norms,
                             bool accumulate) {
  if (step.control->measures == 0) return;
  const double weight = step.totals->weight;
  Pack<double, 2> sums{};
  for (unsigned block = threadIdx.x; weight != 0 && block < blocks; block += kBlockSize) {
    unrolled<2>([&](int k) { sums[k] += squares[2 * block + k]; });
  }
  sums = sum_over_block<2>(sums);
  if (threadIdx.x != 0) return;
  const double to_mean = weight == 0 ? 0 : step.gradient_divisor / weight;
  const ops::UpdateNorms earlier = accumulate ? *norms : ops::UpdateNorms{};
  *norms = {earlier.gradient + to_mean * to_mean * sums[0], earlier.change + sums[1]};
}

template <class T>
__global__ void sum_squares(double* sums, const T* x, std::int64_t count) {
  double sum = 0;
  for_each_pack<kPackSize<T>>(count, [&]<int N>(std::int64_t at, Width<N>) {
    const auto values = load<N>(x + at);
    unrolled<N>([&](int i) { sum += double{values[i]} * values[i]; });
  });
  store_block_sums<1>({sum}, sums);
}

// One block, since it hardly ever has work.
__global__ void drop_if_spoilt(ops::LossTotals* totals, const double* squared_norm, const std::byte* earlier,
                               std::byte* statistics, std::size_t bytes) {
  const bool spoilt = ops::is_spoilt(*totals, squared_norm);
  __syncthreads();
  if (!spoilt) return;
  if (threadIdx.x == 0) *totals = {NAN, 0, 0, 0};
  for (std::size_t i = threadIdx.x; i < bytes; i += kBlockSize) statistics[i] = earlier[i];
}

__global__ void adapt_scale(const double* squared_norm, ops::LossTotals* for_update, ops::LossTotals* totals,
                            ops::LossScale* scale) {
  if (threadIdx.x == 0) *for_update = scale->adapt(*totals, *squared_norm);
}

// Cuts the segments at each multiple of `length`.
std::vector<ops::UpdateSegment> cut(const std::vector<ops::UpdateSegment>& segments, std::int64_t length) {
  std::vector<ops::UpdateSegment> pieces;
  for (const ops::UpdateSegment& segment : segments) {
    for (std::int64_t begin = segment.values.begin; begin < segment.values.end; begin = pieces.back().values.end) {
      pieces.emplace_back(segment).values = {begin, std::min(round_up(begin + 1, length), segment.values.end)};
    }
  }
  return pieces;
}

template <class T, class Rule>
KernelPointer update_by(const ops::Update& op, const KernelRequest& request) {
  using Op = ops::Update;
  const std::int64_t count = request.output(0).count();
  const Launch flat = launch_for_packs<T>(request, count);
  const auto length = round_up<std::int64_t>(ceil_div<std::int64_t>(count, flat.grid.x), kBlockSize * kPackSize<T>);
  const std::vector<ops::UpdateSegment> pieces = cut(op.segments, length);
  const auto blocks = static_cast<unsigned>(pieces.size());
  const Launch launch{request.stream, dim3(blocks), std::max(sizeof(ScaledRule<T, Rule>), kBlockSumBytes<2>)};
  const bool gives_norms = Op::gives_norms(request.node);
  const std::size_t terms_bytes =
      round_up(terms_workspace_bytes<T>(request.node.inputs.size() - Op::kFirstGradient, count), kAlignment);
  return make_kernel(
      [=, accumulate = request.node.accumulates.test(Op::kNorms),
       table = Constants(request.device, pieces)](const Operands& operands) {
        const StepInputs step{operands.in<ops::StepControl>(Op::kControl),
                              operands.in<ops::LossTotals>(Op::kTotals),
                              operands.in<double>(Op::kSquaredNorm),
                              op.settings,
                              op.gradient_divisor,
                              op.clip_norm};
        const auto sources = std::span(operands.inputs).subspan(Op::kFirstGradient);
        double* squares = gives_norms ? reinterpret_cast<double*>(operands.workspace + terms_bytes) : nullptr;
        if (blocks > 0) {
          launch(apply_rule<T, Rule>, table.get(), step, gather_terms<T>(flat, sources, count, operands.workspace),
                 operands.out<T>(0), operands.out<T>(1), operands.out<T>(2), squares);
        }
        if (!gives_norms) return;
        Launch{launch.stream, dim3(1), kBlockSumBytes<2>}(finish_norms, step, squares, blocks,
                                                          operands.out<ops::UpdateNorms>(Op::kNorms), accumulate);
      },
      terms_bytes + (gives_norms ? 2 * sizeof(double) * blocks : 0));
}

template <class T>
KernelPointer update(const ops::Update& op, const KernelRequest& request) {
  return math::with_update_rule<T>(op.settings, {0, 0, 1},
                                   [&]<class Rule>(Rule) { return update_by<T, Rule>(op, request); });
}

template <class T>
KernelPointer squared_norm(const ops::SquaredNorm& /*op*/, const KernelRequest& request) {
  const std::int64_t count = request.input(0).count();
  const GridSum<1> sum(request, count / kPackSize<T>);
  return make_kernel(
      [=](const Operands& operands) {
        sum(operands.workspace, operands.out<double>(0), sum_squares<T>, operands.in<T>(0), count);
      },
      sum.workspace_bytes());
}

KernelPointer adapt_loss_scale(const ops::AdaptLossScale& /*op*/, const KernelRequest& request) {
  return make_kernel([launch = launch_for(request, 1)](const Operands& operands) {
    launch(adapt_scale, operands.in<double>(0), operands.out<ops::LossTotals>(0), operands.out<ops::LossTotals>(1),
           operands.out<ops::LossScale>(2));
  });
}

KernelPointer guard_step(const ops::GuardStep& /*op*/, const KernelRequest& request) {
  const std::size_t bytes = request.node.inputs[0] == kNoTensor ? 0 : request.input(0).bytes();
  return make_kernel([bytes, launch = launch_for(request, 1)](const Operands& operands) {
    launch(drop_if_spoilt, operands.out<ops::LossTotals>(0), operands.in<double>(1), operands.inputs[0],
           operands.outputs[1], bytes);
  });
}

}  // namespace

void add_update_kernels(KernelTable& table) {
  table.add<ops::Update>(update<float>, update<double>);
  table.add<ops::AdaptLossScale>(nullptr, adapt_loss_scale);
  table.add<ops::GuardStep>(guard_step, guard_step);
  table.add<ops::SquaredNorm>(squared_norm<float>, squared_norm<double>);
}

}  // namespace tutti::cuda
