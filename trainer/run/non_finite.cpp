#include "trainer/run/non_finite.h"

#include <fmt/core.h>

#include "runtime/math/finite.h"
#include "runtime/ops/loss.h"
#include "runtime/ops/map.h"
#include "runtime/ops/sequence.h"

namespace tutti {
namespace {

bool has_nan(std::span<const std::byte> bytes, DType dtype) {
  return math::with_stored_float_type(dtype, [&]<class T>(T) {
    const std::span values(reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T));
    return std::ranges::any_of(values, [](T value) { return std::isnan(math::Wide<T>(value)); });
  });
}

// A concatenation that has parts to come.
bool is_unfinished(const Graph& graph, const ops::Map& map, const Node& node) {
  return map.rest != ops::Map::Rest::zero && std::ranges::any_of(graph.nodes(), [&](const Node& later) {
           const auto* next = later.as<ops::Map>();
           return next != nullptr && next->rest == ops::Map::Rest::joined && later.inputs[0] == node.outputs[0];
         });
}

}  // namespace

std::optional<std::string> find_first_non_finite(const TrainingPlan& plan, Replica& replica, bool is_short) {
  // It starts a period, and so overwrites the gradients.
  const Stage stage = {plan.stages.begin()->first.kind, is_short};
  const TrainingPlan::PlannedGraph& planned = plan.stages.at(stage);
  const auto region_of = [&](TensorId id) { return id == kNoTensor ? Region::arena : planned.arena.places[id].region; };
  std::vector<std::byte> bytes;
  const auto is_spoilt = [&](TensorId id) {
    if (id == kNoTensor || !is_float(planned.graph.type(id).dtype)) return false;
    bytes.resize(planned.graph.type(id).bytes());
    replica.download(planned.arena.places[id], bytes);
    // A captured model may mask with infinities.
    const bool may_be_infinite = plan.run.model->is_captured() && region_of(id) == Region::arena;
    const DType dtype = planned.graph.type(id).dtype;
    return may_be_infinite ? has_nan(bytes, dtype) : !math::all_finite(bytes, dtype);
  };

  std::optional<std::string> finding;
  replica.program(stage).run_until([&](std::size_t index) {
    const Node& node = planned.graph.nodes()[index];
    if (node.layer == kAfterModel) return true;
    if (node.as<ops::MaskTargets>() != nullptr) return false;  // NaN marks what it leaves out
    if (const auto* map = node.as<ops::Map>(); map != nullptr && is_unfinished(planned.graph, *map, node)) return false;
    // Other outputs are an op's notes for its backward pass, which may hold anything.
    const auto is_result = [&](TensorId id) {
      return id == node.outputs[0] || region_of(id) == Region::gradients || region_of(id) == Region::exchange;
    };
    if (std::ranges::none_of(node.outputs, [&](TensorId id) { return is_result(id) && is_spoilt(id); })) return false;
    const bool by_weights = std::ranges::any_of(
        node.inputs, [&](TensorId id) { return region_of(id) == Region::parameters && is_spoilt(id); });
    if (by_weights) {
      finding = fmt::format("the first op to produce it was the optimizer's last update, in the weights of layer {}",
                            node.layer);
    } else if (node.as<ops::Loss>() != nullptr || region_of(node.outputs[0]) == Region::exchange) {
      finding = "the first op to produce it was the loss";
    } else {
      finding = fmt::format("the first op to produce it was {}, in layer {}", node.op->name(), node.layer);
    }
    return true;
  });
  return finding;
}

}  // namespace tutti
