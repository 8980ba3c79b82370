#include "runtime/comm/staged_collective.h"

#include <algorithm>

#include "runtime/base/range.h"
#include "runtime/comm/route.h"
#include "runtime/ops/collectives.h"

namespace tutti {

// The output is cut into parts, and a round moves one piece of each.
KernelPointer staged_collective(Device& device, Communicator& communicator, const NodeTypes& types) {
  constexpr std::size_t kMostPinnedBytes = std::size_t{32} << 20U;
  const auto* in_place = types.node.as<ops::InPlaceCollective>();
  const bool scatters = types.node.as<ops::ReduceScatter>() != nullptr;
  const bool is_whole = types.node.as<ops::AllReduce>() != nullptr;
  const RankPlace place = is_whole ? RankPlace{} : communicator.place();
  const Range own{place.rank, place.rank + 1};
  const Range all{0, place.ranks};
  const Transfer pattern = transfer_of(types.graph, types.node);
  const std::size_t bytes = types.output(0).bytes() / place.ranks;
  const std::size_t piece = std::min(bytes, round_up(kMostPinnedBytes / place.ranks, kAlignment));
  return make_kernel([=, &device, &communicator, has_input = in_place == nullptr, brought = scatters ? all : own,
                      taken = scatters ? own : all, pinned = device.allocate_pinned(piece * place.ranks),
                      arrived = device.make_event()](const Operands& operands) {
    for (std::size_t done = 0; done < bytes; done += piece) {
      const std::size_t size = std::min(piece, bytes - done);
      const auto on_device = [&](std::int64_t part) { return operands.outputs[0] + part * bytes + done; };
      // The last copy out of the pinned memory is ahead of these in the queue.
      for (std::int64_t part = brought.begin; part < brought.end; ++part) {
        device.copy(Queue::collective, pinned.get() + part * size,
                    has_input ? operands.inputs[0] + done : on_device(part), size);
      }
      arrived->record(Queue::collective);
      arrived->wait();
      if (has_input) {
        communicator.gather(pinned.get(), size);
      } else {
        Transfer transfer = pattern;
        transfer.values = pinned.get();
        transfer.count = static_cast<std::int64_t>(place.ranks * size / size_of(pattern.dtype));
        combine(communicator, transfer);
      }
      for (std::int64_t part = taken.begin; part < taken.end; ++part) {
        device.copy(Queue::collective, on_device(part), pinned.get() + part * size, size);
      }
    }
  });
}

}  // namespace tutti
