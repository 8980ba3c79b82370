#include "runtime/passes/zeros.h"

#include <algorithm>

#include "runtime/ops/batch_norm.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/group_norm.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/pooling.h"

namespace tutti {
namespace {

template <class... OpTypes>
bool has_fused_relu(const Node& node) {
  return ((node.as<OpTypes>() != nullptr && node.as<OpTypes>()->relu) || ...);
}

template <class... OpTypes>
bool is_relu(const Node& node) {
  return ((node.as<OpTypes>() != nullptr && node.as<OpTypes>()->kind == math::ActivationKind::relu) || ...);
}

// The maximum of a larger window is seldom zero.
bool keeps_zeros(const Node& node) {
  constexpr std::int64_t kMostTaps = 4;
  const auto* pool = node.as<ops::Pool>();
  return pool == nullptr || element_count(pool->window.kernel) <= kMostTaps;
}

}  // namespace

bool is_rectified(const Graph& graph, TensorId id) {
  using namespace ops;
  const auto writes = [id](const Node& node) { return !node.outputs.empty() && node.outputs[0] == id; };
  const auto& nodes = graph.nodes();
  const auto writer = std::ranges::find_if(nodes, writes);
  // A second writer adds to the tensor.
  if (writer == nodes.end() || std::any_of(writer + 1, nodes.end(), writes) || !keeps_zeros(*writer)) return false;
  if (is_relu<Activation, ActivationGradient>(*writer) ||
      has_fused_relu<Linear, Convolution, BatchNorm, GroupNorm, Pool>(*writer)) {
    return true;
  }
  const bool passes_on = writer->op->is_view() || writer->as<Relayout>() != nullptr || writer->as<Dropout>() != nullptr;
  return passes_on && is_rectified(graph, writer->inputs[0]);
}

}  // namespace tutti
