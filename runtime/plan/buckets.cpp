#include "runtime/plan/buckets.h"

#include <algorithm>
#include <map>

#include "runtime/ops/collectives.h"

namespace tutti {

void reduce_gradients(Graph& graph, std::size_t bytes, DType dtype, std::size_t bucket_bytes) {
  std::vector<Node>& nodes = graph.nodes();
  std::map<std::size_t, std::size_t, std::greater<>> nodes_until_final{{0, 0}};  // by a gradient's offset
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    for (const TensorId id : nodes[index].outputs) {
      if (id == kNoTensor || graph.tensor(id).place.region != Region::gradients) continue;
      nodes_until_final[graph.tensor(id).place.offset] = index + 1;
    }
  }

  std::size_t end = bytes;
  std::size_t position = 0;
  std::size_t inserted = 0;
  for (const auto& [offset, ready] : nodes_until_final) {
    position = std::max(position, ready);
    if (offset > 0 && (bucket_bytes == 0 || end - offset < bucket_bytes)) continue;
    const auto count = static_cast<std::int64_t>((end - offset) / size_of(dtype));
    const TensorId bucket = graph.add_tensor({{count}, dtype}, {Region::gradients, offset});
    nodes.insert(nodes.begin() + static_cast<std::ptrdiff_t>(position + inserted++),
                 {make_op<ops::AllReduce>(), {}, {bucket}, "gradients", {}});
    end = offset;
  }
}

}  // namespace tutti
