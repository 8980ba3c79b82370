#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "runtime/exec/program.h"
#include "runtime/ops/control.h"
#include "tests/support/values.h"

namespace tutti::test {

// Builds a graph and runs it on any device. Memory that has been given no values holds NaN, and each run checks that
// nothing was written just past a tensor with a fixed place, the arena or the workspace.
class Rig {
 public:
  Rig(Device& device, DType dtype) : device_(&device), dtype_(dtype) {}

  Graph& graph() { return graph_; }
  [[nodiscard]] TensorType type(Shape shape, Layout layout = Layout::row_major) const {
    return {std::move(shape), dtype_, layout};
  }
  [[nodiscard]] TensorType master_type(Shape shape) const { return {std::move(shape), master_dtype(dtype_)}; }

  // These have fixed places, and so can be written before a run and read after it.
  TensorId result(const TensorType& type);
  TensorId input(const TensorType& type, const Values& values);
  TensorId parameter(const TensorType& type, const Values& values);
  TensorId control(const ops::StepControl& control);
  TensorId keep(TensorId id);
  [[nodiscard]] TensorId gradient(TensorId parameter) const { return graph_.tensor(parameter).gradient; }

  // A copy that kernels may overwrite in place.
  TensorId copy_to_arena(TensorId id);

  void write(TensorId id, const Values& values);
  void write_control(TensorId id, const ops::StepControl& control);
  [[nodiscard]] Values read(TensorId id) const;

  // The first run verifies the graph, which must not change after it.
  void run();

 private:
  Place reserve(Region region, std::size_t bytes);
  void compile();

  Device* device_;
  DType dtype_;
  Graph graph_;
  std::unique_ptr<Program> program_;
  PerRegion<std::vector<std::byte>> images_;  // the host's copies
  PerRegion<DeviceMemory> memory_;
  std::vector<Place> guards_;
};

}  // namespace tutti::test
