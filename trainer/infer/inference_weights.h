#pragma once

#include <vector>

#include "runtime/exec/program.h"
#include "trainer/infer/inference_model.h"

namespace tutti {

// A model's weights on a device, with batch norm folded in. Nothing writes them afterwards, so replicas on any number
// of threads can share them. The model and the device must outlive them.
class InferenceWeights {
 public:
  InferenceWeights(const InferenceModel& model, Device& device);

  // Collective. Only rank 0 reads the file.
  InferenceWeights(const InferenceModel& model, Device& device, Communicator& communicator);

  [[nodiscard]] const InferenceModel& model() const { return model_; }

  // Null for the regions that hold no weights.
  [[nodiscard]] const RegionBases& bases() const { return bases_; }

  // Of a tensor of the model's graphs that lies among the weights, in row-major order.
  [[nodiscard]] std::vector<double> values(const Tensor& tensor) const;

 private:
  void allocate(std::size_t budget);
  void load();
  void fold(const FoldedNorm& norm);
  void store(const Tensor& tensor, const std::vector<double>& values);
  [[nodiscard]] std::byte* address(Place place) const { return bases_[place.region] + place.offset; }

  const InferenceModel& model_;
  Device& device_;
  PerRegion<std::size_t> bytes_;
  std::vector<DeviceMemory> memory_;
  RegionBases bases_;
};

}  // namespace tutti
