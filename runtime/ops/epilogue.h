#pragma once

#include "runtime/graph/graph.h"

namespace tutti::ops {

// x, weight, bias or absent, other or absent -> y, the product or absent
//
// A product, and an op that works in place on its result and perhaps on `other`. A GPU can do both in one kernel.
struct ProductWithEpilogue : Op {
  enum Input : std::uint8_t { kX, kWeight, kBias, kOther };

  OpPointer product, epilogue;

  ProductWithEpilogue(OpPointer product, OpPointer epilogue)
      : product(std::move(product)),
        epilogue(std::move(epilogue)),
        name_(std::string(this->product->name()) + "+" + std::string(this->epilogue->name())) {}

  [[nodiscard]] std::string_view name() const override { return name_; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;

  [[nodiscard]] double flops(const Graph& graph, const Node& node) const override {
    return product->flops(graph, node);
  }

  [[nodiscard]] Node product_node(const Node& node) const {
    return {product, {node.inputs.begin(), node.inputs.begin() + kOther}, {node.outputs[0]}, node.layer, {}};
  }

  [[nodiscard]] Node epilogue_node(const Node& node) const {
    Node second{epilogue, {node.outputs[0], node.inputs[kOther]}, {node.outputs[0]}, node.layer, {}};
    std::erase(second.inputs, kNoTensor);
    return second;
  }

 private:
  std::string name_;
};

}  // namespace tutti::ops
