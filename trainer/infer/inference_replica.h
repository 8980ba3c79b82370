#pragma once

#include <map>
#include <vector>

#include "trainer/infer/inference_weights.h"

namespace tutti {

// 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on, and `most`. With these rooms, at most a third of a batch is padding.
std::vector<std::int64_t> graded_rooms(std::int64_t most);

// What a replica of this room allocates on its device, but for the kernels' workspace.
std::size_t replica_bytes(const InferenceModel& model, const Device& device, std::int64_t room);

// The programs and activations with which one thread runs a model. The weights and the device must outlive it.
class InferenceReplica {
 public:
  // One program for each room, all over the same memory. `device` may be another than the weights', if it reaches them.
  InferenceReplica(const InferenceWeights& weights, Device& device, const std::vector<std::int64_t>& rooms,
                   const std::vector<bool>& as_bytes = {});

  [[nodiscard]] std::int64_t room() const { return programs_.rbegin()->first; }

  // Host memory with a row for each sample.
  struct Rows {
    std::byte* data = nullptr;
    std::size_t row_bytes = 0;

    [[nodiscard]] std::span<std::byte> first(std::int64_t rows) const { return {data, row_bytes * rows}; }
  };

  // With room() samples of the graph's input, to be filled before run().
  [[nodiscard]] Rows input(std::size_t index) const { return inputs_[index].rows; }

  // Runs the smallest program that holds `samples`, from 1 to room(), and waits for it. Allocates nothing.
  // `first_sample` decides the random numbers of a captured model that draws some.
  void run(std::int64_t samples, std::int64_t first_sample = 0);

  // The graph's results, which the caller may change. They last until the next run().
  [[nodiscard]] Rows output(std::size_t index) const { return results_[2 * index].rows; }
  [[nodiscard]] Rows mask(std::size_t index) const { return results_[2 * index + 1].rows; }  // of i32, or without data

 private:
  struct SizedProgram {
    SizedProgram(const Graph& graph, const ArenaPlan& arena, Device& device) : program(graph, arena, device) {}

    Program program;
    std::vector<Place> results;
  };

  // Unless the device works on the host's memory, the rows lie in pinned memory of their own.
  struct Port {
    Rows rows;
    DeviceMemory staging;
    std::size_t offset = 0;  // of an input, in the exchange region
  };

  Port make_port(const Graph& graph, TensorId id, std::int64_t room);

  Device& device_;
  bool is_host_;
  std::vector<DeviceMemory> memory_;
  RegionBases bases_;
  std::map<std::int64_t, SizedProgram> programs_;  // by room
  DeviceMemory control_;
  std::vector<Port> inputs_;
  std::vector<Port> results_;  // each output, and then its mask
  std::unique_ptr<Event> done_;
};

}  // namespace tutti
