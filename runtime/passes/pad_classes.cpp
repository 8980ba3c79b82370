#include "runtime/passes/pad_classes.h"

#include "runtime/base/range.h"
#include "runtime/ops/cast.h"
#include "runtime/ops/linear.h"
#include "runtime/passes/usage.h"

namespace tutti {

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
      usage[logits].reads > 0 || linear->as<ops::Linear>() == nullptr || !is_own_cast(linear->inputs[1]) ||
      !is_own_cast(linear->inputs[2])) {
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
