#pragma once

#include <string>
#include <vector>

#include "io/formats/onnx/onnx_model.h"
#include "runtime/math/activations.h"

namespace tutti {

// Appends nodes and constants to an ONNX model. The methods that add something give the new value's name.
class OnnxBuilder {
 public:
  OnnxModel take() { return std::move(model_); }

  // New values are named after it.
  void enter_layer(std::string name) { layer_ = std::move(name); }

  // Gives the last of the outputs.
  std::string add(const std::string& op, std::vector<std::string> inputs, OnnxAttributes attributes = {},
                  int outputs = 1);

  std::string weight(std::string name, Shape shape, std::vector<float> values);
  std::string floats(Shape shape, std::vector<float> values);
  std::string scalar(double value) { return floats({}, {static_cast<float>(value)}); }
  std::string integers(Shape shape, std::vector<std::int64_t> values);
  std::string list(const Shape& values) { return integers({std::ssize(values)}, values); }
  std::string index(std::int64_t value) { return integers({}, {value}); }

  // A length of 0 keeps the input's.
  std::string reshape(const std::string& x, const Shape& shape) { return add("Reshape", {x, list(shape)}); }
  std::string transpose(const std::string& x, const Shape& axes) { return add("Transpose", {x}, {{"perm", axes}}); }
  std::string slice(const std::string& x, std::int64_t axis, std::int64_t begin, std::int64_t end) {
    return add("Slice", {x, list({begin}), list({end}), list({axis})});
  }
  std::string cast(const std::string& x, OnnxType type) {
    return add("Cast", {x}, {{"to", static_cast<std::int64_t>(type)}});
  }

  std::string activation(math::ActivationKind kind, const std::string& x);
  // Of x [N, C, spatial...], without the weight and the bias.
  std::string group_norm(const std::string& x, std::int64_t groups, double eps);

 private:
  std::string new_name(const std::string& kind);

  std::string layer_;
  std::size_t named_ = 0;
  OnnxModel model_;
};

}  // namespace tutti
