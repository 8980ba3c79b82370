#include "runtime/passes/fuse_lookups.h"

#include <utility>

#include "runtime/ops/cast.h"
#include "runtime/ops/embedding.h"
#include "runtime/ops/sequence.h"
#include "runtime/passes/usage.h"

namespace tutti {

void fuse_lookups(Graph& graph) {
  std::vector<Node>& nodes = graph.nodes();
  const Usage usage(graph);
  const auto feeder_of = [&](const Node& node) {
    const Usage::Entry& link = usage[node.inputs[0]];
    return link.producer && link.reads == 1 ? &nodes[*link.producer] : nullptr;
  };
  for (Node& mean : nodes) {
    if (mean.as<ops::MeanOverTime>() == nullptr) continue;
    Node* const feeder = feeder_of(mean);
    const bool casts = feeder != nullptr && feeder->as<ops::Cast>() != nullptr;
    Node* const source = casts ? feeder_of(*feeder) : feeder;
    if (source == nullptr || source->as<ops::Embedding>() == nullptr) continue;

    // A mask that was found from the ids comes before the lookup. Any other would have read its result.
    ops::Lookup lookup = source->as<ops::Embedding>()->lookup;
    lookup.mean = true;
    Node fused = std::exchange(*source, {});
    fused.op = make_op<ops::Embedding>(lookup);
    fused.inputs[ops::Embedding::kMask] = mean.inputs[1];
    if (casts) {
      fused.outputs = {graph.add_tensor({graph.shape(mean.outputs[0]), graph.type(fused.outputs[0]).dtype})};
      mean.op = feeder->op;
      mean.inputs = fused.outputs;
      *feeder = fused;
    } else {
      fused.outputs = mean.outputs;
      mean = fused;
    }
  }
  std::erase_if(nodes, [](const Node& node) { return node.op == nullptr; });
}

}  // namespace tutti
