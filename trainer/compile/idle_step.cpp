#include "trainer/compile/idle_step.h"

#include <utility>

#include "runtime/ops/embedding.h"
#include "runtime/ops/strided.h"

namespace tutti {

void make_idle(Graph& graph, Range model, const std::vector<TensorId>& losses) {
  ops::StridedBuilder builder(graph);
  const auto clear = [&](TensorId id) { builder.write(builder.full(graph.shape(id), 0, graph.type(id).dtype), id); };
  for (std::int64_t index = -1; Node & node : std::exchange(graph.nodes(), {})) {
    ++index;
    graph.enter_layer(node.layer);
    if (node.as<ops::TouchedRows>() != nullptr) {
      for (const std::size_t input : {ops::TouchedRows::kDy, ops::TouchedRows::kIds}) {
        clear(node.inputs[input] = graph.add_tensor(graph.type(node.inputs[input])));
      }
    } else if (node.is_backward || (index >= model.begin && index < model.end)) {
      for (std::size_t i = 0; i < node.outputs.size(); ++i) {
        const TensorId id = node.outputs[i];
        if (id == kNoTensor || node.adds_to(i)) continue;
        if (graph.tensor(id).place.region == Region::gradients || std::ranges::count(losses, id) > 0) clear(id);
      }
      continue;
    }
    graph.nodes().push_back(std::move(node));
  }
}

}  // namespace tutti
