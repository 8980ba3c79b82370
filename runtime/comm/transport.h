#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/comm/communicator.h"

namespace tutti {

// One of runtime/ops/collectives.h's in-place collectives, on the host's memory.
struct Transfer {
  enum class Kind : std::uint8_t { all_reduce, reduce_scatter, gather_parts };

  Kind kind = Kind::all_reduce;
  std::byte* values = nullptr;
  std::int64_t count = 0;
  DType dtype = DType::f32;
  bool as_bf16 = false;
  bool shared = false;
  std::size_t stride = 0;

  [[nodiscard]] std::size_t bytes() const { return count * size_of(dtype); }
};

// Of this rank, since the job began.
struct Traffic {
  double wait_seconds = 0;  // blocked until the others had arrived
  std::int64_t sent_bytes = 0;
};

// Moves a step's large messages. Like a Communicator's, its calls are collective unless they say otherwise, and none
// allocates after open().
class Transport {
 public:
  virtual ~Transport() = default;

  // With `through_shared_memory`, a node's ranks add up among themselves before anything leaves the node. Gives whether
  // they will, since there may be no room.
  virtual bool open(bool through_shared_memory) = 0;

  virtual void run(const Transfer& transfer) = 0;

  // Another thread works through these in order. Every other collective waits for them first.
  virtual void start(const Transfer& transfer) = 0;

  // Not collective. Both refer to all that was started.
  virtual void finish() = 0;
  [[nodiscard]] virtual bool is_busy() const = 0;

  // Only these two ranks call it.
  virtual void pass(std::span<std::byte> bytes, int from, int to) = 0;

  // Not collective, and not while busy.
  [[nodiscard]] virtual Traffic traffic() const = 0;
};

// Through the communicator's transport, or without one through its sum() and gather().
void combine(Communicator& communicator, const Transfer& transfer);

// Each value becomes the nearest bf16.
void round_to_bf16(std::span<float> values);

}  // namespace tutti
