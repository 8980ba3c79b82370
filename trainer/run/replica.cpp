#include "trainer/run/replica.h"

#include <utility>

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/device/tensor_values.h"

namespace tutti {

Replica::Replica(const TrainingPlan& plan, Device& device, std::byte* shared_memory,
                 std::optional<std::size_t> spare_bytes)
    : device_(device), exchange_(plan.layout.exchange) {
  PerRegion<std::size_t> bytes = plan.bytes;
  for (const auto& [stage, planned] : plan.stages) programs_.try_emplace(stage, planned.graph, planned.arena, device);
  bytes[Region::workspace] = workspace_bytes();
  if (spare_bytes && workspace_bytes() > *spare_bytes) {
    reject(
        "the run does not fit in memory: a rank's kernels need {} of workspace, and the rest leaves it {}. Lower the "
        "batch size, set train.recompute to always, or use more memory",
        format_bytes(workspace_bytes()), format_bytes(*spare_bytes));
  }
  for (std::size_t region = 0; region < kRegionCount; ++region) {
    if (shared_memory != nullptr && plan.layout.shares(static_cast<Region>(region))) {
      bases_.values[region] = std::exchange(shared_memory, shared_memory + bytes.values[region]);
    } else {
      bases_.values[region] = memory_.emplace_back(device.allocate(bytes.values[region])).get();
    }
  }
  RegionBases for_validation = bases_;
  if (plan.spec().ema) for_validation[Region::parameters] += plan.layout.ema_offset();
  for (auto& [stage, program] : programs_) program.bind(stage.is_training() ? bases_ : for_validation);
}

std::size_t Replica::shared_bytes(const TrainingPlan& plan) {
  std::size_t bytes = 0;
  for (std::size_t region = 0; region < kRegionCount; ++region) {
    if (plan.layout.shares(static_cast<Region>(region))) bytes += plan.bytes.values[region];
  }
  return bytes;
}

std::size_t Replica::most_marks() const {
  std::size_t marks = 0;
  for (const auto& [stage, program] : programs_) marks = std::max(marks, program.most_marks());
  return marks;
}

std::size_t Replica::workspace_bytes() const {
  std::size_t bytes = 0;
  for (const auto& [stage, program] : programs_) bytes = std::max(bytes, program.workspace_bytes());
  return bytes;
}

void Replica::store(const StateTensor& tensor, const std::vector<double>& values) {
  upload_values(device_, address(tensor.place), tensor.type, values);
}

std::vector<double> Replica::fetch(const StateTensor& tensor) {
  return download_values(device_, address(tensor.place), tensor.type);
}

}  // namespace tutti
