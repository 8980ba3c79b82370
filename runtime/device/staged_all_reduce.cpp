#include "runtime/device/staged_all_reduce.h"

#include <algorithm>

#include "runtime/device/kernel_table.h"

namespace tutti {

std::unique_ptr<Kernel> staged_all_reduce(Device& device, Communicator& communicator, const TensorType& type) {
  constexpr std::size_t kLargestPiece = std::size_t{32} << 20U;
  const std::size_t piece = std::min(type.bytes(), kLargestPiece);
  return make_kernel([&device, &communicator, piece, bytes = type.bytes(), dtype = type.dtype,
                      pinned = device.allocate_pinned(piece), arrived = device.make_event()](const Operands& operands) {
    for (std::size_t done = 0; done < bytes; done += piece) {
      const std::size_t size = std::min(piece, bytes - done);
      // The last copy out of the pinned memory is ahead of this one in the queue.
      device.copy(Queue::collective, pinned.get(), operands.outputs[0] + done, size);
      arrived->record(Queue::collective);
      arrived->wait();
      communicator.sum(pinned.get(), static_cast<std::int64_t>(size / size_of(dtype)), dtype);
      device.copy(Queue::collective, operands.outputs[0] + done, pinned.get(), size);
    }
  });
}

}  // namespace tutti
