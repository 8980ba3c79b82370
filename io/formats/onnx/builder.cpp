#include "io/formats/onnx/builder.h"

#include <fmt/core.h>

#include <numbers>

namespace tutti {

std::string OnnxBuilder::new_name(const std::string& kind) { return fmt::format("/{}/{}_{}", layer_, kind, named_++); }

std::string OnnxBuilder::add(const std::string& op, std::vector<std::string> inputs, OnnxAttributes attributes,
                             int outputs) {
  while (inputs.back().empty()) inputs.pop_back();
  OnnxNode& node = model_.nodes.emplace_back(OnnxNode{op, std::move(inputs), {}, std::move(attributes)});
  for (int i = 0; i < outputs; ++i) node.outputs.push_back(new_name(op));
  return node.outputs.back();
}

std::string OnnxBuilder::integers(Shape shape, std::vector<std::int64_t> values) {
  return model_.constants.emplace_back(OnnxConstant{new_name("constant"), std::move(shape), std::move(values), {}})
      .name;
}

std::string OnnxBuilder::weight(std::string name, Shape shape, std::vector<float> values) {
  return model_.constants.emplace_back(OnnxConstant{std::move(name), std::move(shape), std::move(values), {}}).name;
}

std::string OnnxBuilder::floats(Shape shape, std::vector<float> values) {
  return weight(new_name("constant"), std::move(shape), std::move(values));
}

std::string OnnxBuilder::activation(math::ActivationKind kind, const std::string& x) {
  using Kind = math::ActivationKind;
  const auto times = [&](const std::string& a, double factor) { return add("Mul", {a, scalar(factor)}); };
  const auto gelu = [&](const std::string& sign) { return times(add("Mul", {x, add("Add", {sign, scalar(1)})}), 0.5); };
  switch (kind) {
    case Kind::relu:
      return add("Relu", {x});
    case Kind::tanh:
      return add("Tanh", {x});
    case Kind::sigmoid:
      return add("Sigmoid", {x});
    case Kind::silu:
      return add("Mul", {x, add("Sigmoid", {x})});
    case Kind::gelu:
      return gelu(add("Erf", {add("Div", {x, scalar(std::numbers::sqrt2)})}));
    case Kind::tanh_gelu:
      break;
  }
  const std::string cubic = times(add("Pow", {x, scalar(3)}), math::TanhGelu::kCubic / math::TanhGelu::kLinear);
  return gelu(add("Tanh", {times(add("Add", {x, cubic}), math::TanhGelu::kLinear / 2)}));
}

// Each group is an instance. The opset has no group norm of its own.
std::string OnnxBuilder::group_norm(const std::string& x, std::int64_t groups, double eps) {
  const auto filled = [&](float value) { return floats({groups}, std::vector(groups, value)); };
  const std::string y = add("InstanceNormalization", {reshape(x, {0, groups, -1}), filled(1), filled(0)},
                            {{"epsilon", static_cast<float>(eps)}});
  return add("Reshape", {y, add("Shape", {x})});
}

}  // namespace tutti
