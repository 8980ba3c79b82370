#include "runtime/cuda/nccl_collectives.h"

#include "runtime/base/range.h"
#include "runtime/comm/route.h"
#include "runtime/cuda/kernels/wire.h"
#include "runtime/ops/collectives.h"

namespace tutti::cuda {

using math::BFloat16;

KernelPointer NcclCollectives::prepare(const NodeTypes& types) {
  NcclGroup* nccl = queues_.nccl();
  cudaStream_t stream = queues_.stream(Queue::collective);
  const TensorType& type = types.output(0);
  const std::size_t part_bytes = type.bytes() / place_.ranks;
  if (types.node.as<ops::AllGather>() != nullptr) {
    return make_kernel([=](const Operands& operands) {
      nccl->all_gather(operands.inputs[0], operands.outputs[0], part_bytes, stream);
    });
  }
  if (types.node.as<ops::GatherParts>() != nullptr) {
    return make_kernel([=, own = place_.rank * part_bytes](const Operands& operands) {
      nccl->all_gather(operands.outputs[0] + own, operands.outputs[0], part_bytes, stream);
    });
  }
  const bool scatters = types.node.as<ops::ReduceScatter>() != nullptr;
  if (types.node.as<ops::InPlaceCollective>()->as_bf16 && type.dtype == DType::f32)
    return sum_as_bf16(type.count(), scatters);
  return make_kernel([=, count = type.count(), dtype = type.dtype, ranks = place_.ranks](const Operands& operands) {
    if (scatters) return nccl->reduce_scatter(operands.outputs[0], count / ranks, dtype, stream);
    nccl->all_reduce(operands.outputs[0], count, dtype, stream);
  });
}

// NCCL's own sum of bf16 would round at each rank on its way. This rounds once for each level, and sends as many bytes.
KernelPointer NcclCollectives::sum_as_bf16(std::int64_t count, bool scatters) {
  const RecursiveExchange plan(count, place_.rank, place_.ranks, kGpuRoundBytes / sizeof(BFloat16));
  std::size_t bytes = 0;
  plan.scatter([&](const RecursiveExchange::Round& round) {
    bytes = std::max(bytes, round_up(sizeof(BFloat16) * round.slot * round.swaps.size(), kAlignment));
  });
  if (bytes > wire_bytes_) {
    wires_ = memory_.allocate(2 * bytes);
    wire_bytes_ = bytes;
  }
  return make_kernel([=, this](const Operands& operands) {
    const WirePiece own{operands.out<float>(0), count, plan.own_part()};
    const auto play = [&](const RecursiveExchange::Round& round) { play_round(round, own.x, count); };
    round_as_on_wire(queues_.stream(Queue::collective), own);
    plan.scatter(play);
    round_as_on_wire(queues_.stream(Queue::collective), own);
    if (!scatters) plan.gather(play);
  });
}

void NcclCollectives::play_round(const RecursiveExchange::Round& round, float* x, std::int64_t count) {
  cudaStream_t stream = queues_.stream(Queue::collective);
  const auto slot = [&](std::size_t wire, std::size_t index) {
    return reinterpret_cast<BFloat16*>(wires_.get() + wire * wire_bytes_) + index * round.slot;
  };
  std::array<NcclGroup::Swap, RecursiveExchange::kRadix> swaps;
  for (std::size_t index = 0; index < round.swaps.size(); ++index) {
    const auto& [to, sent, from, received] = round.swaps[index];
    if (round.adds || index == 0) to_wire(stream, {x, count, sent}, slot(0, index));
    swaps.at(index) = {to, std::as_bytes(std::span(slot(0, round.adds ? index : 0), sent.size())), from,
                       std::as_writable_bytes(std::span(slot(1, index), received.size()))};
  }
  queues_.nccl()->exchange(std::span(swaps).first(round.swaps.size()), stream);
  for (std::size_t index = 0; index < round.swaps.size(); ++index) {
    from_wire(stream, {x, count, round.swaps[index].received}, slot(1, index), round.adds);
  }
}

}  // namespace tutti::cuda
