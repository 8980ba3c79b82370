#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/formats/onnx/builder.h"
#include "runtime/graph/graph.h"
#include "runtime/graph/parameter_store.h"

namespace tutti {

// A forward graph on its way to ONNX. An ONNX value always has its tensor's logical shape, whatever the layout, with a
// free first axis.
class Translation : public OnnxBuilder {
 public:
  // `weights` has the row-major values of the state's tensors, by name.
  Translation(const Graph& graph, const ParameterStore& state, std::map<std::string, std::vector<float>> weights);

  [[nodiscard]] const Graph& graph() const { return graph_; }

  void define(TensorId id, std::string value) { values_[id] = std::move(value); }
  [[nodiscard]] bool is_defined(TensorId id) const { return values_.contains(id); }

  // A weight becomes a constant of its own name when it is first asked for. An absent operand has no name.
  std::string value(TensorId id);

  // For a weight that ONNX wants in another form, and that has no other use.
  std::vector<float> take_weight(TensorId id);
  std::string weight_as(TensorId id, Shape shape, std::vector<float> values);

  // The weight of one value for each channel, shaped to go with x [N, C, spatial...].
  std::string along_channels(TensorId weight, TensorId x);

 private:
  [[nodiscard]] const std::string& name_of(TensorId weight) const;

  const Graph& graph_;
  std::map<std::pair<Region, std::size_t>, std::string> names_;  // of the weights, by their places
  std::map<std::string, std::vector<float>> weights_;
  std::map<TensorId, std::string> values_;
};

// Each gives the value of the node's first output, or nothing if its op is of another family.
std::optional<std::string> translate_general(Translation& onnx, const Node& node);
std::optional<std::string> translate_spatial(Translation& onnx, const Node& node);
std::optional<std::string> translate_sequential(Translation& onnx, const Node& node);

// The nodes that ONNX's recurrent ops include: the products with weight_ih, and the sums of two biases.
std::vector<const Node*> parts_of_recurrence(const Graph& graph, const Node& node);

}  // namespace tutti
