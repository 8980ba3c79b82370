#include <algorithm>

#include "runtime/base/range.h"
#include "runtime/ops/cast.h"
#include "runtime/ops/linear.h"
#include "runtime/passes/fuse.h"
#include "runtime/passes/usage.h"

namespace tutti {

void fuse_gradient_casts(Graph& graph) {
  std::vector<Node>& nodes = graph.nodes();
  const Usage usage(graph);
  for (auto cast = nodes.begin(); cast != nodes.end(); ++cast) {
    if (cast->as<ops::Cast>() == nullptr) continue;
    const TensorId narrow = cast->inputs[0];
    const TensorId gradient = cast->outputs[0];
    const std::optional<std::size_t> producer = usage[narrow].producer;
    if (!producer || usage[narrow].reads != 1 || graph.tensor(gradient).place.region != Region::gradients) continue;
    const auto product = nodes.begin() + static_cast<std::ptrdiff_t>(*producer);
    const auto writes_gradient = [&](const Node& node) { return std::ranges::count(node.outputs, gradient) > 0; };
    if (product->as<ops::LinearWeightGradient>() == nullptr || graph.shape(narrow) != graph.shape(gradient) ||
        std::any_of(product, cast, writes_gradient)) {
      continue;
    }
    const std::size_t output = product->outputs[0] == narrow ? 0 : 1;
    product->outputs[output] = gradient;
    product->accumulates[output] = cast->accumulates[0];
    *cast = {};
  }
  std::erase_if(nodes, [](const Node& node) { return node.op == nullptr; });
}

TensorId pad_classes(Graph& graph, TensorId logits) {
  // cuBLAS's fast kernels need rows of whole 16 bytes, and are a little faster still on whole cache lines.
  constexpr std::int64_t kManyClasses = 1024;
  const Usage usage(graph);
  const auto producer_of = [&](TensorId id) -> Node* {
    return usage[id].producer ? &graph.nodes()[usage[id].producer.value_or(0)] : nullptr;
  };
  const auto is_own_cast = [&](TensorId id) {
    return id == kNoTensor ||
           (usage[id].reads == 1 && producer_of(id) != nullptr && producer_of(id)->as<ops::Cast>() != nullptr);
  };
  TensorType type = graph.type(logits);
  const std::int64_t classes = type.shape.back();
  const auto padded = round_up<std::int64_t>(classes, classes > kManyClasses ? 64 : 8);
  Node* linear = producer_of(logits);
  if (padded == classes || !is_half(type.dtype) || type.shape.size() > 3 || linear == nullptr ||
      linear->as<ops::Linear>() == nullptr || !is_own_cast(linear->inputs[1]) || !is_own_cast(linear->inputs[2])) {
    return logits;
  }
  for (const std::size_t parameter : {1, 2}) {
    TensorId& id = linear->inputs[parameter];
    if (id == kNoTensor) continue;
    Node* cast = producer_of(id);
    TensorType longer = graph.type(id);
    longer.shape[0] = padded;
    id = cast->outputs[0] = graph.add_tensor(longer);
  }
  type.shape.back() = padded;
  return linear->outputs[0] = graph.add_tensor(type);
}

}  // namespace tutti
