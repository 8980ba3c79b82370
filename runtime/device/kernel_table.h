#pragma once

#include <array>
#include <functional>
#include <memory>
#include <typeindex>
#include <unordered_map>

#include "runtime/device/kernel.h"
#include "runtime/graph/graph.h"

// How a back end lists its kernels.
namespace tutti {

using KernelPointer = std::unique_ptr<Kernel>;

struct NodeTypes {
  const Graph& graph;
  const Node& node;

  [[nodiscard]] const TensorType& input(std::size_t index) const { return graph.type(node.inputs[index]); }
  [[nodiscard]] const TensorType& output(std::size_t index) const { return graph.type(node.outputs[index]); }

  // The dtype of the first input if that holds floats, else of the first output.
  [[nodiscard]] DType dtype() const {
    for (const auto* operands : {&node.inputs, &node.outputs}) {
      if (operands->empty() || operands->front() == kNoTensor) continue;
      if (const DType first = graph.type(operands->front()).dtype; is_float(first)) return first;
    }
    return DType::f32;
  }
};

// A kernel that is one function of the operands.
template <class Body>
class FunctionKernel : public Kernel {
 public:
  FunctionKernel(Body body, std::size_t bytes) : body_(std::move(body)), bytes_(bytes) {}
  [[nodiscard]] std::size_t workspace_bytes() const override { return bytes_; }
  void run(const Operands& operands) override { body_(operands); }

 private:
  Body body_;
  std::size_t bytes_;
};

template <class Body>
KernelPointer make_kernel(Body body, std::size_t workspace_bytes = 0) {
  return std::make_unique<FunctionKernel<Body>>(std::move(body), workspace_bytes);
}

// `Request` is NodeTypes, plus what the back end's kernels need.
template <class Request>
class KernelTableFor {
 public:
  template <class OpType>
  using Factory = KernelPointer (*)(const OpType&, const Request&);

  // One factory for each of the node's dtypes that the op can run in, in the order of DType.
  template <class OpType>
  void add(Factory<OpType> for_f32, Factory<OpType> for_f64, Factory<OpType> for_bf16 = nullptr,
           Factory<OpType> for_f16 = nullptr) {
    factories_[typeid(OpType)] = [by_dtype = std::array{for_f32, for_f64, for_bf16, for_f16}](const Request& request) {
      const Factory<OpType> factory = by_dtype.at(static_cast<std::size_t>(request.dtype()));
      return factory == nullptr ? nullptr : factory(*request.node.template as<OpType>(), request);
    };
  }

  // Null if there is no kernel for the op in its dtype.
  [[nodiscard]] KernelPointer prepare(const Request& request) const {
    const Op& op = *request.node.op;
    const auto factory = factories_.find(typeid(op));
    return factory == factories_.end() ? nullptr : factory->second(request);
  }

 private:
  std::unordered_map<std::type_index, std::function<KernelPointer(const Request&)>> factories_;
};

}  // namespace tutti
