#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/formats/yaml/setting.h"
#include "runtime/graph/tensor.h"

namespace tutti {

class ModelBuilder;

// Appends a layer's nodes, and gives its output.
using BuildLayer = std::function<TensorId(ModelBuilder&, TensorId input)>;

struct Layer {
  std::string name;  // within its container
  std::string kind;
  std::string where;
  BuildLayer build;
};

std::vector<Layer> read_layers(const Setting& list);

}  // namespace tutti
