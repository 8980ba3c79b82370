#pragma once

#include <map>
#include <vector>

#include "trainer/step/training_plan.h"

namespace tutti {

// One rank's model on its device: the plan's memory and programs.
class Replica {
 public:
  // `shared_memory` is null, or holds shared_bytes(plan) if the plan's layout is shared.
  Replica(const TrainingPlan& plan, Device& device, std::byte* shared_memory);

  static std::size_t shared_bytes(const TrainingPlan& plan);

  [[nodiscard]] const Exchange& exchange() const { return exchange_; }
  [[nodiscard]] std::byte* address(Place place) const { return bases_[place.region] + place.offset; }
  Program& program(Stage stage) { return programs_.at(stage); }
  [[nodiscard]] std::size_t most_marks() const;

  // In row-major order.
  void store(const StateTensor& tensor, const std::vector<double>& values);
  std::vector<double> fetch(const StateTensor& tensor);

  void download(const Tensor& tensor, void* destination) {
    device_.download(destination, address(tensor.place), tensor.type.bytes());
  }

 private:
  Device& device_;
  Exchange exchange_;
  std::vector<DeviceMemory> memory_;
  RegionBases bases_;
  std::map<Stage, Program> programs_;
};

}  // namespace tutti
