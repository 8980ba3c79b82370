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
  // Fields or earlier layers; none for the layer before.
  std::vector<std::string> from{};  // NOLINT(readability-redundant-member-init): lets an initialiser leave it out
  std::string key{};  // NOLINT(readability-redundant-member-init): as --set takes it; empty if no entry stands for it

  [[nodiscard]] bool is_container() const {
    return kind == "sequential" || kind == "repeat" || kind == "residual" || kind == "concat";
  }
};

std::vector<Layer> read_layers(const Setting& list);

}  // namespace tutti
