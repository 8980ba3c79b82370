#include "runtime/device/separate_epilogue.h"

#include <algorithm>

#include "runtime/ops/epilogue.h"

namespace tutti {

KernelPointer with_separate_epilogue(Device& device, const NodeTypes& types) {
  using Op = ops::ProductWithEpilogue;
  const Op& op = *types.node.as<Op>();
  const Node second = op.epilogue_node(types.node);
  KernelPointer product = device.prepare(types.graph, op.product_node(types.node));
  KernelPointer epilogue = device.prepare(types.graph, second);
  const std::size_t workspace_bytes = std::max(product->workspace_bytes(), epilogue->workspace_bytes());
  auto run = [product = std::move(product), epilogue = std::move(epilogue),
              of_product = Operands{std::vector<const std::byte*>(Op::kOther), {nullptr}},
              of_epilogue = Operands{std::vector<const std::byte*>(second.inputs.size()), {nullptr}}](
                 const Operands& operands) mutable {
    std::copy_n(operands.inputs.begin(), Op::kOther, of_product.inputs.begin());
    of_epilogue.inputs.back() = operands.inputs[Op::kOther];
    of_epilogue.inputs[0] = of_product.outputs[0] = operands.outputs[operands.outputs[1] == nullptr ? 0 : 1];
    of_epilogue.outputs[0] = operands.outputs[0];
    of_epilogue.workspace = of_product.workspace = operands.workspace;
    product->run(of_product);
    epilogue->run(of_epilogue);
  };
  return make_kernel(std::move(run), workspace_bytes);
}

}  // namespace tutti
