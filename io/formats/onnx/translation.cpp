#include "io/formats/onnx/translation.h"

namespace tutti {

Translation::Translation(const Graph& graph, const ParameterStore& state,
                         std::map<std::string, std::vector<float>> weights)
    : graph_(graph), weights_(std::move(weights)) {
  for (const StateTensor& tensor : state.tensors()) names_[{tensor.place.region, tensor.place.offset}] = tensor.name;
}

const std::string& Translation::name_of(TensorId weight) const {
  const Place place = graph_.tensor(weight).place;
  return names_.at({place.region, place.offset});
}

std::string Translation::value(TensorId id) {
  if (id == kNoTensor) return {};
  if (!is_defined(id)) define(id, weight_as(id, graph_.shape(id), take_weight(id)));
  return values_[id];
}

std::vector<float> Translation::take_weight(TensorId id) {
  std::vector<float> values = std::move(weights_.at(name_of(id)));
  weights_.erase(name_of(id));
  return values;
}

std::string Translation::weight_as(TensorId id, Shape shape, std::vector<float> values) {
  return weight(name_of(id), std::move(shape), std::move(values));
}

std::string Translation::along_channels(TensorId weight, TensorId x) {
  Shape shape = graph_.shape(weight);
  shape.resize(graph_.shape(x).size() - 1, 1);
  return weight_as(weight, shape, take_weight(weight));
}

}  // namespace tutti
