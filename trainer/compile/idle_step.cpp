#include "trainer/compile/idle_step.h"

#include <utility>

#include "runtime/ops/embedding.h"
#include "runtime/ops/strided.h"

namespace tutti {
namespace {

void write_zeros(Graph& graph, TensorId id) {
  ops::StridedBuilder builder(graph);
  builder.write(builder.full(graph.shape(id), 0, graph.type(id).dtype), id);
}

}  // namespace

void make_idle(Graph& graph, Range model, const std::vector<TensorId>& losses) {
  for (std::int64_t index = -1; Node & node : std::exchange(graph.nodes(), {})) {
    ++index;
    graph.enter_layer(node.layer);
    if (node.as<ops::TouchedRows>() != nullptr) {
      for (const std::size_t input : {ops::TouchedRows::kDy, ops::TouchedRows::kIds}) {
        write_zeros(graph, node.inputs[input] = graph.add_tensor(graph.type(node.inputs[input])));
      }
    } else if (node.is_backward || (index >= model.begin && index < model.end)) {
      for (const TensorId id : node.outputs) {
        if (std::ranges::count(losses, id) > 0) write_zeros(graph, id);
      }
      continue;
    }
    graph.nodes().push_back(std::move(node));
  }
}

void write_missing_gradients(ReplicaGraph& graph, bool accumulates) {
  std::set<std::size_t> written;
  for (const Node& node : graph.nodes()) {
    for (const TensorId id : node.outputs) {
      if (id != kNoTensor && graph.tensor(id).place.region == Region::gradients)
        written.insert(graph.tensor(id).place.offset);
    }
  }
  for (const StateTensor& tensor : graph.layout.state.tensors()) {
    const std::size_t offset = graph.layout.own_gradient_offset() + tensor.place.offset;
    if (tensor.place.region != Region::parameters || written.contains(offset)) continue;
    write_zeros(graph, graph.add_tensor(tensor.type, {Region::gradients, offset}));
    graph.nodes().back().accumulates[0] = accumulates;
  }
}

}  // namespace tutti
