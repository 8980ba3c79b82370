#include "runtime/cuda/nccl_collectives.h"

#include "runtime/base/range.h"
#include "runtime/cuda/kernels/wire.h"
#include "runtime/ops/collectives.h"

namespace tutti::cuda {
namespace {

using math::BFloat16;

// Of one wire: 16 MiB, which holds a bucket of the default size.
constexpr std::int64_t kMostValuesOnWire = std::int64_t{8} << 20U;

}  // namespace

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

// NCCL's own sum of bf16 would round at each rank on its way. So each rank receives all terms of its part and adds them
// up, which sends as many bytes as a ring does.
KernelPointer NcclCollectives::sum_as_bf16(std::int64_t count, bool scatters) {
  constexpr std::int64_t kLine = kAlignment / sizeof(BFloat16);
  const auto part = ceil_div<std::int64_t>(count, place_.ranks);
  const std::int64_t longest = round_up(std::min(part, ceil_div<std::int64_t>(kMostValuesOnWire, place_.ranks)), kLine);
  if (const std::size_t bytes = sizeof(BFloat16) * place_.ranks * longest; bytes > wire_bytes_) {
    wires_ = memory_.allocate(2 * bytes);
    wire_bytes_ = bytes;
  }
  return make_kernel([=, this](const Operands& operands) {
    cudaStream_t stream = queues_.stream(Queue::collective);
    auto* x = operands.out<float>(0);
    std::byte* sent = wires_.get();
    std::byte* received = sent + wire_bytes_;
    const auto values = [](std::byte* wire) { return reinterpret_cast<BFloat16*>(wire); };
    for (std::int64_t start = 0; start < part; start += longest) {
      const WireRound round{place_.ranks, count, part, start, std::min(longest, round_up(part - start, kLine))};
      const std::size_t bytes = sizeof(BFloat16) * round.length;
      to_wire(stream, round, x, values(sent));
      queues_.nccl()->all_to_all(sent, received, bytes, stream);
      if (scatters) {
        add_pieces(stream, round, values(received), x + place_.rank * part + start);
        continue;
      }
      std::byte* own = sent + place_.rank * bytes;
      add_pieces(stream, round, values(received), values(own));
      queues_.nccl()->all_gather(own, sent, bytes, stream);
      from_wire(stream, round, values(sent), x);
    }
  });
}

}  // namespace tutti::cuda
