#include "runtime/passes/verify.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/graph/print.h"

namespace tutti {
namespace {

bool fits(const TensorType& type, const TensorType& expected, bool has_any_shape) {
  if (type.dtype != expected.dtype) return false;
  if (has_any_shape) return type.count() == expected.count();
  if (type.shape != expected.shape) return false;
  // The layouts are one order in memory unless there are several channels and several pixels.
  return type.layout == expected.layout || type.shape.size() < 3 || type.shape[1] == 1 ||
         element_count(axes_from(type.shape, 2)) == 1;
}

void check_operands(const Graph& graph, const char* side, const std::vector<TensorId>& ids,
                    const std::vector<Slot>& slots) {
  if (ids.size() != slots.size()) fail("it has {} {}s, but must have {}", ids.size(), side, slots.size());
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const Slot& slot = slots[i];
    if (ids[i] == kNoTensor) {
      if (slot.type && !slot.is_optional) fail("{} {} is absent, but must be {}", side, i, to_string(*slot.type));
      continue;
    }
    const TensorType& type = graph.type(ids[i]);
    if (!slot.type) fail("{} {} is {}, but must be absent", side, i, to_string(type));
    if (!fits(type, *slot.type, slot.has_any_shape)) {
      fail("{} {} is {}, but must {} {}", side, i, to_string(type), slot.has_any_shape ? "hold the values of" : "be",
           to_string(*slot.type));
    }
    if (slot.same_as != kNoTensor && slot.same_as != ids[i]) fail("{} {} must be %{}", side, i, slot.same_as);
  }
}

// Follows what the nodes so far have done to each tensor's memory.
class Verifier {
 public:
  explicit Verifier(const Graph& graph)
      : graph_(graph), storage_(graph.tensor_count()), states_(graph.tensor_count(), State::unwritten) {
    std::iota(storage_.begin(), storage_.end(), 0);
  }

  void check(const Node& node) {
    const Signature signature = node.op->infer({graph_, node.inputs, node.outputs});
    check_operands(graph_, "input", node.inputs, signature.inputs);
    check_operands(graph_, "output", node.outputs, signature.outputs);
    check_effects(node);
    for (const TensorId id : node.inputs) {
      if (id != kNoTensor) read(id);
    }
    for (std::size_t i = 0; i < node.accumulates.size(); ++i) {
      const bool can_add =
          i < node.outputs.size() && node.outputs[i] != kNoTensor && (i > 0 || node.op->can_accumulate());
      if (node.accumulates[i] && !can_add) fail("its kernel cannot add to output {}", i);
    }
    if (node.op->is_view()) return view(node);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] != kNoTensor) write(node, i, signature.outputs[i]);
    }
  }

 private:
  enum class State : std::uint8_t { unwritten, written, read };

  [[nodiscard]] Region region(TensorId id) const { return graph_.tensor(storage_[id]).place.region; }
  State& state(TensorId id) { return states_[storage_[id]]; }

  void check_effects(const Node& node) const {
    const Effects effects = node.op->effects();
    if (node.is_aside && effects.any()) fail("a node with effects cannot run on the side queue");
    const auto outlives_step = [&](TensorId id) { return id != kNoTensor && region(id) != Region::arena; };
    if (effects.stateful && std::ranges::none_of(node.outputs, outlives_step)) {
      fail("its state lies in the arena, which does not outlive the step");
    }
  }

  void read(TensorId id) {
    if (region(id) == Region::arena && state(id) == State::unwritten)
      fail("it reads %{} before any node writes it", id);
    state(id) = State::read;
  }

  void view(const Node& node) {
    const TensorId id = node.outputs[0];
    if (region(id) != Region::arena || state(id) != State::unwritten)
      fail("%{} has memory of its own, so it cannot be a view", id);
    storage_[id] = storage_[node.inputs[0]];
  }

  void write(const Node& node, std::size_t output, const Slot& slot) {
    const TensorId id = node.outputs[output];
    if (region(id) == Region::frozen) fail("it writes %{}, which is frozen", id);
    const bool may_overwrite_first = output == 0 && node.op->works_in_place() && !node.adds_to(output);
    for (std::size_t i = may_overwrite_first ? 1 : 0; i < node.inputs.size(); ++i) {
      const TensorId input = node.inputs[i];
      if (input != kNoTensor && input != slot.same_as && storage_[input] == storage_[id]) {
        fail("it writes %{} while it reads it as input {}", id, i);
      }
    }
    if (node.adds_to(output) || slot.is_updated) read(id);
    // The host may read what lies in the other regions at any time.
    if (state(id) == State::written && (region(id) == Region::arena || region(id) == Region::gradients)) {
      fail("it overwrites %{} before any node has read it", id);
    }
    state(id) = State::written;
  }

  const Graph& graph_;
  std::vector<TensorId> storage_;  // the tensor that each is a view of, or itself
  std::vector<State> states_;      // by storage
};

void check_printable(const Graph& graph, const Node& node, std::size_t index) {
  if (node.op == nullptr) fail("the graph is broken at node {}: it has no op", index);
  for (const auto* ids : {&node.inputs, &node.outputs}) {
    for (const TensorId id : *ids) {
      if (id >= kNoTensor && std::cmp_less(id, graph.tensor_count())) continue;
      fail("the graph is broken at node {} ({}, layer {}): there is no tensor {}", index, node.op->name(), node.layer,
           id);
    }
  }
}

std::string input_types(const Graph& graph, const Node& node) {
  std::vector<std::string> types;
  types.reserve(node.inputs.size());
  for (const TensorId id : node.inputs) types.push_back(id == kNoTensor ? "_" : to_string(graph.type(id)));
  return join(types);
}

}  // namespace

void verify(const Graph& graph) {
  Verifier verifier(graph);
  for (std::size_t index = 0; index < graph.nodes().size(); ++index) {
    const Node& node = graph.nodes()[index];
    check_printable(graph, node, index);
    try {
      verifier.check(node);
    } catch (const std::runtime_error& error) {
      fail("the graph is broken at node {}: {}\n  {}\n  with inputs ({})", index, error.what(), to_string(graph, node),
           input_types(graph, node));
    }
  }
}

}  // namespace tutti
