#include "runtime/passes/side_queue.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "runtime/ops/cast.h"
#include "runtime/passes/usage.h"

namespace tutti {

void set_nodes_aside(Graph& graph) {
  const Usage usage(graph);
  const auto region_of = [&](TensorId id) { return graph.tensor(id).place.region; };
  std::set<TensorId> cast_to_gradients;
  const auto ends_in_gradient = [&](TensorId id) {
    return id == kNoTensor || region_of(id) == Region::gradients || cast_to_gradients.contains(id);
  };
  for (Node& node : graph.nodes() | std::views::reverse) {
    if (node.op->effects().any() || node.op->is_view()) continue;
    node.is_aside = std::ranges::all_of(node.outputs, ends_in_gradient);
    if (node.as<ops::Cast>() == nullptr) continue;
    const TensorId x = node.inputs[0];
    if (node.is_aside && usage[x].reads == 1) cast_to_gradients.insert(x);
    if (region_of(x) == Region::parameters || region_of(x) == Region::frozen) node.is_aside = true;
  }
}

}  // namespace tutti
