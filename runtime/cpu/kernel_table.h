#pragma once

#include <functional>
#include <memory>
#include <typeindex>
#include <unordered_map>

#include "runtime/device/communicator.h"
#include "runtime/device/kernel.h"
#include "runtime/graph/graph.h"

namespace tutti::cpu {

using KernelPointer = std::unique_ptr<Kernel>;

struct KernelRequest {
  const Graph& graph;
  const Node& node;
  Communicator& communicator;

  [[nodiscard]] const TensorType& input(std::size_t index) const { return graph.type(node.inputs[index]); }
  [[nodiscard]] const TensorType& output(std::size_t index) const { return graph.type(node.outputs[index]); }

  // What the node computes in: the dtype of its first input if that holds floats, else of its first output.
  [[nodiscard]] DType dtype() const {
    for (const auto* operands : {&node.inputs, &node.outputs}) {
      if (operands->empty() || operands->front() == kNoTensor) continue;
      const DType first = graph.type(operands->front()).dtype;
      if (first == DType::f32 || first == DType::f64) return first;
    }
    return DType::f32;
  }
};

// A kernel that is one function of the operands.
template <class Body>
KernelPointer make_kernel(Body body, std::size_t workspace_bytes = 0) {
  struct Function : Kernel {
    Body body;
    std::size_t bytes;
    Function(Body body, std::size_t bytes) : body(std::move(body)), bytes(bytes) {}
    [[nodiscard]] std::size_t workspace_bytes() const override { return bytes; }
    void run(const Operands& operands) override { body(operands); }
  };
  return std::make_unique<Function>(std::move(body), workspace_bytes);
}

class KernelTable {
 public:
  template <class OpType>
  using Factory = KernelPointer (*)(const OpType&, const KernelRequest&);

  template <class OpType>
  void add(Factory<OpType> for_f32, Factory<OpType> for_f64) {
    factories_[typeid(OpType)] = [=](const KernelRequest& request) {
      return (request.dtype() == DType::f64 ? for_f64 : for_f32)(*request.node.as<OpType>(), request);
    };
  }

  // Null if the op has no kernel.
  [[nodiscard]] KernelPointer prepare(const KernelRequest& request) const {
    const Op& op = *request.node.op;
    const auto factory = factories_.find(typeid(op));
    return factory == factories_.end() ? nullptr : factory->second(request);
  }

 private:
  std::unordered_map<std::type_index, std::function<KernelPointer(const KernelRequest&)>> factories_;
};

// One for each file in kernels/.
void add_batch_norm_kernels(KernelTable& table);
void add_collective_kernels(KernelTable& table);
void add_convolution_kernels(KernelTable& table);
void add_elementwise_kernels(KernelTable& table);
void add_layout_kernels(KernelTable& table);
void add_linear_kernels(KernelTable& table);
void add_loss_kernels(KernelTable& table);
void add_pooling_kernels(KernelTable& table);
void add_update_kernels(KernelTable& table);

}  // namespace tutti::cpu
