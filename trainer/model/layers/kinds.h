#pragma once

#include <string>
#include <utility>
#include <vector>

#include "trainer/model/model_builder.h"

namespace tutti {

// Each kind of layer is a function that reads its options and gives the function that builds it.
using ReadLayer = BuildLayer (*)(const Setting& options);
using LayerKinds = std::vector<std::pair<std::string, ReadLayer>>;

// Allows these keys and those that every layer has. Only a join takes a list in `from`.
void allow_options(const Setting& options, std::vector<std::string> keys);
void allow_join_options(const Setting& options, std::vector<std::string> keys);

// Each in the file of its name.
LayerKinds activation_layers();
LayerKinds basic_layers();
LayerKinds container_layers();
LayerKinds embedding_layers();
LayerKinds recurrent_layers();
LayerKinds spatial_layers();
LayerKinds transformer_layers();

struct WeightAndBias {
  TensorId weight;
  TensorId bias;
};

// With PyTorch's initial values for linear and convolution layers.
WeightAndBias weight_and_bias(ModelBuilder& model, const TensorType& type, bool bias);
TensorId bias_for(ModelBuilder& model, const TensorType& weight, std::int64_t outputs, bool wanted);

}  // namespace tutti
