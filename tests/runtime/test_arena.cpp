#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "runtime/exec/arena.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/linear.h"
#include "tests/runtime/network.h"
#include "tests/support/devices.h"

namespace tutti::test {
namespace {

// Replays a graph on an arena whose bytes record which tensor wrote them last. A plan is sound if each node finds its
// inputs intact, both before and after it writes.
class Replay {
 public:
  Replay(const Graph& graph, const ArenaPlan& plan)
      : graph_(&graph), plan_(&plan), writers_(plan.bytes, kNoTensor), storage_(graph.tensor_count()) {
    std::iota(storage_.begin(), storage_.end(), 0);
  }

  bool step(const Node& node) {
    if (!all_intact(node.inputs)) return false;
    if (node.op->is_view()) {
      storage_[node.outputs[0]] = storage_[node.inputs[0]];
      return all_intact(node.outputs);
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const TensorId id = node.outputs[i];
      if (!in_arena(id)) continue;
      if (offset(id) % kAlignment != 0 || offset(id) + bytes(id) > plan_->bytes) return false;
      if (node.accumulates[i] && !all_intact({id})) return false;
      std::fill_n(writers_.data() + offset(id), bytes(id), storage_[id]);
    }
    std::vector<TensorId> spared = node.inputs;
    if (works_in_place(node)) spared.erase(spared.begin());
    return all_intact(spared) && all_intact(node.outputs);
  }

 private:
  [[nodiscard]] bool in_arena(TensorId id) const {
    return id != kNoTensor && plan_->places[id].region == Region::arena;
  }
  [[nodiscard]] std::size_t offset(TensorId id) const { return plan_->places[id].offset; }
  [[nodiscard]] std::size_t bytes(TensorId id) const { return graph_->type(id).bytes(); }

  [[nodiscard]] bool works_in_place(const Node& node) const {
    return node.op->works_in_place() && in_arena(node.outputs[0]) && offset(node.outputs[0]) == offset(node.inputs[0]);
  }

  [[nodiscard]] bool all_intact(const std::vector<TensorId>& ids) const {
    return std::ranges::all_of(ids, [&](TensorId id) {
      if (!in_arena(id)) return true;
      const TensorId* start = writers_.data() + offset(id);
      return std::all_of(start, start + bytes(id), [&](TensorId writer) { return writer == storage_[id]; });
    });
  }

  const Graph* graph_;
  const ArenaPlan* plan_;
  std::vector<TensorId> writers_;
  std::vector<TensorId> storage_;
};

constexpr Place kFixed{Region::exchange, 0};

TEST_SUITE_BEGIN("arena");

TEST_CASE("tensors that are live together never overlap") {
  for_each_seed(120, [](Device& device, Random& random) {
    Network network(device, DType::f32, random);
    const bool fuse = random.coin();
    network.finish(network.random_stack(), fuse, random.coin());
    const Graph& graph = network.rig().graph();
    const ArenaPlan plan = plan_arena(graph);
    Replay replay(graph, plan);
    std::size_t sound_nodes = 0;
    while (sound_nodes < graph.nodes().size() && replay.step(graph.nodes()[sound_nodes])) ++sound_nodes;
    CHECK(sound_nodes == graph.nodes().size());
  });
}

TEST_CASE("a chain of any length takes two buffers, and one if it works in place") {
  const TensorType type{{16, 16}};
  for (const bool in_place : {false, true}) {
    Graph graph;
    const TensorId weight = graph.add_tensor(type, kFixed);
    TensorId x = graph.add_tensor(type, kFixed);
    for (int layer = 0; layer < 10; ++layer) {
      if (!in_place) x = ops::linear(graph, x, weight, kNoTensor);
      x = ops::activation(graph, x, math::ActivationKind::tanh);
    }
    CHECK(plan_arena(graph).bytes == (in_place ? 1 : 2) * type.bytes());
  }
}

TEST_CASE("reading a tensor that nothing wrote is an error") {
  Graph graph;
  ops::linear(graph, graph.add_tensor({{2, 2}}), graph.add_tensor({{2, 2}}, kFixed), kNoTensor);
  CHECK_THROWS_AS(plan_arena(graph), std::runtime_error);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
