#pragma once

#include <map>
#include <span>
#include <vector>

#include "trainer/compile/training_plan.h"

namespace tutti {

// One rank's model on its device: the plan's memory and programs.
class Replica {
 public:
  // `shared_memory` holds shared_bytes(plan). It is null if no other rank shares anything with this one.
  // Only the compiled kernels know their workspace, so one beyond `spare_bytes` is rejected here.
  Replica(const TrainingPlan& plan, Device& device, std::byte* shared_memory, std::optional<std::size_t> spare_bytes);

  static std::size_t shared_bytes(const TrainingPlan& plan);

  [[nodiscard]] const Exchange& exchange() const { return exchange_; }
  [[nodiscard]] std::byte* address(Place place) const { return bases_[place.region] + place.offset; }
  Program& program(Stage stage) { return programs_.at(stage); }
  [[nodiscard]] std::size_t most_marks() const;
  [[nodiscard]] std::size_t workspace_bytes() const;

  // In row-major order.
  void store(const StateTensor& tensor, const std::vector<double>& values);
  std::vector<double> fetch(const StateTensor& tensor);

  // As the bytes lie in memory.
  void upload(Place place, std::span<const std::byte> bytes) {
    device_.upload(address(place), bytes.data(), bytes.size());
  }
  void download(Place place, std::span<std::byte> bytes) {
    device_.download(bytes.data(), address(place), bytes.size());
  }

 private:
  Device& device_;
  Exchange exchange_;
  std::vector<DeviceMemory> memory_;
  RegionBases bases_;
  std::map<Stage, Program> programs_;
};

}  // namespace tutti
