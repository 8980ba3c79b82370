#pragma once

#include <map>
#include <vector>

#include "trainer/infer/inference_weights.h"

namespace tutti {

// 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on, and `most`. With these rooms, at most a third of a batch is padding.
std::vector<std::int64_t> graded_rooms(std::int64_t most);

// What a replica of this room allocates on its device, but for the kernels' workspace.
std::size_t replica_bytes(const InferenceModel& model, std::int64_t room);

// The programs and activations with which one thread runs a model. The weights and the device must outlive it.
class InferenceReplica {
 public:
  // One program for each room, all over the same memory. `device` may be another than the weights', if it reaches them.
  InferenceReplica(const InferenceWeights& weights, Device& device, const std::vector<std::int64_t>& rooms,
                   GraphOptions options = {});

  [[nodiscard]] std::int64_t room() const { return programs_.rbegin()->first; }

  // Host memory for room() samples of the graph's input, to be filled before run().
  [[nodiscard]] std::byte* input() const { return host_exchange_ + kInputOffset; }

  // Runs the smallest program that holds `samples`, from 1 to room(), and waits for it. Allocates nothing.
  void run(std::int64_t samples);

  // Host memory with the graph's results, which the caller may change. It holds them until the next run().
  [[nodiscard]] std::byte* output() const { return output_; }
  [[nodiscard]] const std::int32_t* mask() const { return reinterpret_cast<const std::int32_t*>(mask_); }  // or null

  // Of one sample.
  [[nodiscard]] std::size_t input_bytes() const { return input_bytes_; }
  [[nodiscard]] std::size_t output_bytes() const { return output_bytes_; }
  [[nodiscard]] std::size_t mask_bytes() const { return mask_bytes_; }

 private:
  struct SizedProgram {
    SizedProgram(const InferenceGraph& graph, const ArenaPlan& arena, Device& device);

    Program program;
    Place output;
    Place mask;
  };

  std::byte* fetch(Place place, std::size_t bytes, const DeviceMemory& staging);

  Device& device_;
  bool is_host_;
  std::size_t input_bytes_ = 0;
  std::size_t output_bytes_ = 0;
  std::size_t mask_bytes_ = 0;
  std::vector<DeviceMemory> memory_;
  DeviceMemory staged_exchange_, staged_output_, staged_mask_;  // unless the device works on the host's memory
  RegionBases bases_;
  std::map<std::int64_t, SizedProgram> programs_;  // by room
  std::unique_ptr<Event> done_;
  std::byte* host_exchange_ = nullptr;
  std::byte* output_ = nullptr;
  std::byte* mask_ = nullptr;
};

}  // namespace tutti
