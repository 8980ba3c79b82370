#include "runtime/passes/buckets.h"

#include <algorithm>

namespace tutti {

void place_buckets(Graph& graph, const std::vector<Bucket>& buckets) {
  std::vector<Node>& nodes = graph.nodes();
  std::vector<std::size_t> nodes_until_final(buckets.size());
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    for (const TensorId id : nodes[index].outputs) {
      if (id == kNoTensor || graph.tensor(id).place.region != Region::gradients) continue;
      const std::size_t end = graph.tensor(id).place.offset + graph.type(id).bytes();
      const auto first = std::ranges::partition_point(buckets, [&](const Bucket& b) { return b.start >= end; });
      std::fill(nodes_until_final.begin() + (first - buckets.begin()), nodes_until_final.end(), index + 1);
    }
  }
  for (std::size_t bucket = 0; bucket < buckets.size(); ++bucket) {
    nodes.insert(nodes.begin() + static_cast<std::ptrdiff_t>(nodes_until_final[bucket] + bucket),
                 buckets[bucket].collective);
  }
}

}  // namespace tutti
