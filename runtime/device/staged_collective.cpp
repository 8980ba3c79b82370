#include "runtime/device/staged_collective.h"

#include <algorithm>

#include "runtime/ops/collectives.h"

namespace tutti {

KernelPointer staged_collective(Device& device, Communicator& communicator, const NodeTypes& types) {
  constexpr std::size_t kMostPinnedBytes = std::size_t{32} << 20U;
  const bool gathers = types.node.as<ops::AllGather>() != nullptr;
  const RankPlace place = gathers ? communicator.place() : RankPlace{};  // a sum has one part
  const std::size_t bytes = types.output(0).bytes() / place.ranks;
  const std::size_t piece = std::min(bytes, kMostPinnedBytes / place.ranks);
  return make_kernel([=, &device, &communicator, dtype = types.output(0).dtype,
                      pinned = device.allocate_pinned(piece * place.ranks),
                      arrived = device.make_event()](const Operands& operands) {
    const std::byte* own = gathers ? operands.inputs[0] : operands.outputs[0];
    for (std::size_t done = 0; done < bytes; done += piece) {
      const std::size_t size = std::min(piece, bytes - done);
      // The last copy out of the pinned memory is ahead of this one in the queue.
      device.copy(Queue::collective, pinned.get() + place.rank * size, own + done, size);
      arrived->record(Queue::collective);
      arrived->wait();
      if (gathers) {
        communicator.gather(pinned.get(), size);
      } else {
        communicator.sum(pinned.get(), static_cast<std::int64_t>(size / size_of(dtype)), dtype);
      }
      for (int part = 0; part < place.ranks; ++part) {
        device.copy(Queue::collective, operands.outputs[0] + part * bytes + done, pinned.get() + part * size, size);
      }
    }
  });
}

}  // namespace tutti
