#pragma once

#include <map>
#include <vector>

#include "io/data/batch.h"
#include "runtime/ops/control.h"
#include "trainer/step/training_plan.h"

namespace tutti {

// One rank's model on its device: the plan's memory and programs.
class Replica {
 public:
  // `shared_memory` is null, or holds shared_bytes(plan) if the plan's layout is shared.
  Replica(const TrainingPlan& plan, Device& device, std::byte* shared_memory);

  static std::size_t shared_bytes(const TrainingPlan& plan);

  void upload(const io::Batch& batch);
  void run(Stage stage, const ops::StepControl& control, PhaseSeconds& seconds);

  ops::LossTotals step_totals() { return totals(exchange_.step_totals); }
  ops::LossTotals window_totals() { return totals(exchange_.window_totals); }

  // In row-major order.
  void store(const StateTensor& tensor, const std::vector<double>& values);
  std::vector<double> fetch(const StateTensor& tensor);

 private:
  [[nodiscard]] std::byte* address(Place place) const { return bases_[place.region] + place.offset; }
  ops::LossTotals totals(const Tensor& tensor);

  Device& device_;
  Exchange exchange_;
  std::vector<DeviceMemory> memory_;
  RegionBases bases_;
  std::map<Stage, Program> programs_;
};

}  // namespace tutti
