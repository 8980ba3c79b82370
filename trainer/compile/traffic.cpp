#include "trainer/compile/traffic.h"

#include "runtime/ops/collectives.h"

namespace tutti {

Sending sending_of(const Graph& graph, const Node& node, const ReplicaLayout& layout, bool by_nodes) {
  if (!node.op->effects().collective || node.outputs.empty()) return {};
  const RankPlace place = layout.place;
  const auto* in_place = node.as<ops::InPlaceCollective>();
  const bool is_sum = node.as<ops::AllReduce>() != nullptr;
  const double bytes = static_cast<double>(graph.type(node.outputs[0]).bytes()) * (is_sum ? 2 : 1) /
                       (in_place != nullptr && in_place->as_bf16 ? 2 : 1);
  const double between_nodes = bytes * (place.nodes - 1) / place.nodes;
  if (layout.traits.is_host && in_place != nullptr && (in_place->shared || (is_sum && by_nodes))) {
    return {between_nodes / place.local_ranks, between_nodes};
  }
  // NCCL's rings leave a node once, while ranks on the host each send to all others.
  const double of_rank = bytes * (place.ranks - 1) / place.ranks;
  if (place.nodes == 1) return {of_rank, 0};
  return {of_rank, layout.traits.is_host ? between_nodes * place.local_ranks : of_rank};
}

}  // namespace tutti
