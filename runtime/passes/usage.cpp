#include "runtime/passes/usage.h"

#include <algorithm>

#include "runtime/passes/side_queue.h"

namespace tutti {

Usage::Usage(const Graph& graph, std::span<const TensorId> kept) : entries_(graph.tensor_count()) {
  for (std::size_t id = 0; id < entries_.size(); ++id) entries_[id].storage = static_cast<TensorId>(id);
  for (std::size_t index = 0; index < graph.nodes().size(); ++index) {
    const Node& node = graph.nodes()[index];
    const auto use = [&](TensorId id) {
      std::size_t& last_use = entry(entry(id).storage).last_use;
      last_use = std::max(last_use, index + (node.is_aside ? kAsideSlack : 0));
    };
    if (node.op->is_view()) entry(node.outputs[0]).storage = entry(node.inputs[0]).storage;
    for (const TensorId id : node.inputs) {
      if (id == kNoTensor) continue;
      ++entry(id).reads;
      use(id);
    }
    for (const TensorId id : node.outputs) {
      if (id == kNoTensor) continue;
      if (!entry(id).producer) entry(id).producer = index;
      use(id);
    }
  }
  for (const TensorId id : kept) {
    if (id == kNoTensor) continue;
    ++entry(id).reads;
    std::size_t& last_use = entry(entry(id).storage).last_use;
    last_use = std::max(last_use, graph.nodes().size());
  }
}

}  // namespace tutti
