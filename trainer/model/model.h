#pragma once

#include "runtime/ops/loss.h"
#include "trainer/model/model_builder.h"

namespace tutti {

// A model's signature, its parameters, and the one function that builds its forward graph: for training, validation,
// prediction and export alike.
class Model {
 public:
  struct Input {
    std::string name;
    Shape sample;                // a single number has no axis as an id, and shape [1] as a value
    std::optional<IdRange> ids;  // if an embedding takes it. No kernel checks them
    bool is_masked = false;      // padding is looked for in it, or in what follows from it
  };

  struct Output {
    std::string name;
    std::string label;  // of its layer, for messages
    Shape sample;
    std::optional<std::int64_t> masked_steps;

    [[nodiscard]] std::int64_t classes() const { return ops::class_count(concatenate({1}, sample)); }
    // Whether its first axis counts steps, some of which are padding.
    [[nodiscard]] bool has_padding() const { return sample.size() == 2 && sample[0] == masked_steps; }
  };

  // Takes the names and shapes of the inputs, with no axis for a single number, and finds out the rest. Rejects layers
  // that do not fit together.
  Model(ModelSpec spec, std::vector<Input> inputs, ForwardOptions options);

  [[nodiscard]] const std::vector<Input>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<Output>& outputs() const { return outputs_; }
  [[nodiscard]] const std::vector<LayerSummary>& layers() const { return layers_; }
  [[nodiscard]] const ParameterStore& parameters() const { return parameters_; }
  [[nodiscard]] double forward_flops() const;  // for one sample

  // A captured model may mix its samples, so its graphs must have no rows of padding.
  [[nodiscard]] bool is_captured() const { return spec_.file != nullptr; }
  // What its inputs must be, beside activations of this precision. A captured model casts for itself.
  [[nodiscard]] DType input_dtype(DType precision) const { return is_captured() ? master_dtype(precision) : precision; }

  // Appends the forward pass from a batch of each input, and gives each output.
  std::vector<ModelValue> forward(Graph& graph, const std::vector<TensorId>& inputs,
                                  const ForwardOptions& options) const;

  // In captured_model.cpp. Appends the function that was captured as `metrics`, and gives each sum with its count.
  std::vector<ModelValue> captured_metrics(Graph& graph, const std::vector<TensorId>& inputs,
                                           const ForwardOptions& options) const;

 private:
  // In captured_model.cpp.
  void adopt_file(ForwardOptions options);
  std::vector<ModelValue> build_from_file(Graph& graph, const std::vector<TensorId>& inputs,
                                          const ForwardOptions& options, std::vector<LayerSummary>* modules) const;

  std::vector<ModelValue> build(ModelBuilder& builder, const std::vector<TensorId>& inputs) const;
  void check_inputs(const Graph& graph, const ModelBuilder& builder, const std::vector<TensorId>& inputs);
  void check_all_layers_count(const Graph& graph, const std::vector<ModelValue>& outputs) const;

  ModelSpec spec_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  std::vector<LayerSummary> layers_;
  ParameterStore parameters_;
};

}  // namespace tutti
