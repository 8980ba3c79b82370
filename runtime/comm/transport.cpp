#include "runtime/comm/transport.h"

#include "runtime/math/half.h"

namespace tutti {

void combine(Communicator& communicator, const Transfer& transfer) {
  if (Transport* transport = communicator.transport()) return transport->run(transfer);
  const int ranks = communicator.place().ranks;
  if (ranks == 1) return;
  if (transfer.kind == Transfer::Kind::gather_parts) {
    communicator.gather(transfer.values, transfer.count / ranks * size_of(transfer.dtype));
    return;
  }
  const std::span rounded(reinterpret_cast<float*>(transfer.values), transfer.as_bf16 ? transfer.count : 0);
  round_to_bf16(rounded);
  communicator.sum(transfer.values, transfer.count, transfer.dtype);
  round_to_bf16(rounded);
}

void round_to_bf16(std::span<float> values) {
  for (float& value : values) value = math::BFloat16(value);
}

}  // namespace tutti
