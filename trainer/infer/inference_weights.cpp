#include "trainer/infer/inference_weights.h"

#include <cmath>

#include "runtime/base/error.h"
#include "runtime/base/range.h"
#include "runtime/base/text.h"
#include "runtime/device/tensor_values.h"

namespace tutti {

InferenceWeights::InferenceWeights(const InferenceModel& model, Device& device) : model_(model), device_(device) {
  allocate(device_.memory_budget());
  load();
}

InferenceWeights::InferenceWeights(const InferenceModel& model, Device& device, Communicator& communicator)
    : model_(model), device_(device) {
  constexpr std::size_t kMessageBytes = std::size_t{4} << 20U;
  const RankPlace place = communicator.place();
  std::size_t budget = 0;  // before any rank allocates, since they may draw on the same memory
  together(communicator, [&] { budget = device_.memory_budget(); });
  together(communicator, [&] { allocate(budget); });
  on_first_rank(communicator, [&] { load(); });
  std::string message;
  for (std::size_t region = 0; region < kRegionCount && place.ranks > 1; ++region) {
    for (std::size_t done = 0; done < bytes_.values[region]; done += kMessageBytes) {
      message.resize(std::min(kMessageBytes, bytes_.values[region] - done));
      if (place.rank == 0) device_.download(message.data(), bases_.values[region] + done, message.size());
      message = communicator.broadcast(std::move(message), 0);
      if (place.rank > 0) device_.upload(bases_.values[region] + done, message.data(), message.size());
    }
  }
}

void InferenceWeights::allocate(std::size_t budget) {
  std::size_t total = 0;
  for (const StateTensor& tensor : model_.state().tensors()) {
    std::size_t& bytes = bytes_[tensor.place.region];
    bytes = std::max(bytes, tensor.place.offset + round_up(tensor.type.bytes(), kAlignment));
    total += tensor.type.bytes();
  }
  if (total > budget) {
    reject("the model does not fit in {}: its weights take {}, and a rank has {}",
           device_.traits().is_host ? "memory" : "GPU memory", format_bytes(total), format_bytes(budget));
  }
  for (std::size_t region = 0; region < kRegionCount; ++region) {
    if (bytes_.values[region] == 0) continue;
    bases_.values[region] = memory_.emplace_back(device_.allocate(bytes_.values[region])).get();
  }
}

void InferenceWeights::load() {
  model_.run().read_weights(model_.state(), {[](const StateTensor&) { return true; },
                                             [&](const StateTensor& piece, const std::vector<double>& values) {
                                               store({piece.type, piece.place}, values);
                                             }});
  if (model_.model().is_captured()) return;
  for (const FoldedNorm& norm : model_.graph(device_.traits().is_host, 1, 1).folds) fold(norm);
}

void InferenceWeights::fold(const FoldedNorm& norm) {
  std::vector<double> gain = values(norm.scale);
  std::vector<double> shift = values(norm.shift);
  const std::vector<double> mean = values(norm.mean);
  const std::vector<double> variance = values(norm.variance);
  const std::vector<double> bias = norm.bias ? values(*norm.bias) : std::vector<double>(gain.size());
  for (std::size_t c = 0; c < gain.size(); ++c) {
    if (variance[c] < 0) reject("'{}' is damaged: a running variance is negative", model_.run().weights.string());
    gain[c] /= std::sqrt(variance[c] + norm.eps);
    shift[c] += (bias[c] - mean[c]) * gain[c];
  }
  store(norm.shift, shift);

  std::vector<double> weight = values(norm.weight);
  const Shape& shape = norm.weight.type.shape;
  const std::int64_t taps = element_count(axes_from(shape, 2));
  double* next = weight.data();
  for (std::int64_t row = 0; row < shape[0]; ++row) {
    for (std::int64_t column = 0; column < shape[1]; ++column) {
      const std::int64_t groups = norm.transposed_groups;
      const std::int64_t channel = groups == 0 ? row : row / (shape[0] / groups) * shape[1] + column;
      for (std::int64_t tap = 0; tap < taps; ++tap) *next++ *= gain[channel];
    }
  }
  store(norm.weight, weight);
}

void InferenceWeights::store(const Tensor& tensor, const std::vector<double>& values) {
  upload_values(device_, address(tensor.place), tensor.type, values);
}

std::vector<double> InferenceWeights::values(const Tensor& tensor) const {
  return download_values(device_, address(tensor.place), tensor.type);
}

}  // namespace tutti
