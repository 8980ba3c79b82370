#include "runtime/passes/differentiate.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/ops/elementwise.h"

namespace tutti {
namespace {

class BackwardPass : public Backward {
 public:
  BackwardPass(Graph& graph, bool accumulate) : graph_(graph), accumulate_(accumulate) {
    for (const Node& node : graph.nodes()) {
      const bool is_needed = std::ranges::any_of(node.inputs, [&](TensorId id) { return needed(id); });
      for (std::size_t i = 0; is_needed && i < node.outputs.size(); ++i) {
        const TensorId id = node.outputs[i];
        if (node.op->is_differentiable(i) && is_float(graph.type(id).dtype)) after_parameters_.insert(id);
      }
    }
  }

  void run(TensorId output, TensorId output_gradient) {
    const std::vector<Node> last_first(graph_.nodes().rbegin(), graph_.nodes().rend());
    pass(output_gradient, output);
    for (const Node& node : last_first) {
      if (std::ranges::none_of(node.outputs, [&](TensorId id) { return gradients_.contains(id); })) continue;
      graph_.enter_layer(node.layer);
      graph_.allow_bf16_factors(node.may_round_factors);
      node.op->differentiate(*this, node, gradient_of(node.outputs[0]));
    }
    graph_.allow_bf16_factors(false);
  }

  Graph& graph() override { return graph_; }

  [[nodiscard]] TensorId gradient_of(TensorId output) const override {
    const auto found = gradients_.find(output);
    return found == gradients_.end() ? kNoTensor : found->second;
  }

  void emit(OpPointer op, std::vector<TensorId> inputs, const std::vector<TensorId>& sources) override {
    if (std::ranges::none_of(sources, [&](TensorId id) { return needed(id); })) return;
    // A view has no kernel, and most others can only overwrite: their result reaches a parameter's gradient by a copy.
    const bool first_accumulates = op->can_accumulate();
    const auto is_direct = [&](std::size_t i) { return is_parameter(sources[i]) && (i > 0 || first_accumulates); };
    std::vector<TensorId> outputs(sources.size(), kNoTensor);
    std::bitset<8> accumulates;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (is_direct(i)) {
        outputs[i] = graph_.tensor(sources[i]).gradient;
        accumulates[i] = begin_write(sources[i]);
      } else if (sources[i] != kNoTensor) {
        outputs[i] = graph_.add_tensor(graph_.type(sources[i]));
      }
    }
    // Some kernels find a weight's gradient on the way to the others. If nothing needs it, it goes to the arena,
    // unread.
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (outputs[i] == kNoTensor || needed(sources[i])) continue;
      if (op->infer({graph_, inputs, outputs}).outputs[i].is_optional) outputs[i] = kNoTensor;
    }
    graph_.add_node(std::move(op), std::move(inputs), outputs).accumulates = accumulates;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (!is_direct(i)) pass(outputs[i], sources[i]);
    }
  }

  void pass(TensorId gradient, TensorId source) override {
    if (is_parameter(source)) {
      Node& copy = graph_.add_node(make_op<ops::Sum>(), {gradient}, {graph_.tensor(source).gradient});
      copy.accumulates[0] = begin_write(source);
    } else if (needed(source)) {
      const auto [entry, is_first] = gradients_.try_emplace(source, gradient);
      if (!is_first) entry->second = ops::add(graph_, entry->second, gradient);
    }
  }

 private:
  [[nodiscard]] bool is_parameter(TensorId id) const {
    return id != kNoTensor && graph_.tensor(id).gradient != kNoTensor;
  }

  [[nodiscard]] bool needed(TensorId id) const {
    return id != kNoTensor && (is_parameter(id) || after_parameters_.contains(id));
  }

  // Whether this writer of a parameter's gradient must add to it.
  bool begin_write(TensorId parameter) { return !written_.insert(parameter).second || accumulate_; }

  Graph& graph_;
  bool accumulate_;
  std::set<TensorId> after_parameters_;
  std::set<TensorId> written_;
  std::map<TensorId, TensorId> gradients_;
};

}  // namespace

void differentiate(Graph& graph, TensorId output, TensorId output_gradient, bool accumulate) {
  graph.require_unfused("a graph is differentiated");
  const std::size_t forward_nodes = graph.nodes().size();
  BackwardPass(graph, accumulate).run(output, output_gradient);
  for (std::size_t i = forward_nodes; i < graph.nodes().size(); ++i) graph.nodes()[i].is_backward = true;
}

}  // namespace tutti
