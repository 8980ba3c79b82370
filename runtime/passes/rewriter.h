#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "runtime/graph/graph.h"

namespace tutti {

// What a fusion rule sees the graph through and changes it with. Nodes keep their addresses while a rule runs, so an
// earlier node has a lower address.
class Rewriter {
 public:
  // Looks at one node, and changes it and its neighbours if they match.
  using Rule = void (*)(Rewriter& rewriter, Node& node);

  // Offers the rule each node in turn. The `kept` tensors are read after the last node.
  static void apply(Rule rule, Graph& graph, std::span<const TensorId> kept);

  Graph& graph() { return graph_; }

  // Null unless just one node writes it.
  [[nodiscard]] Node* writer(TensorId id) const;

  // A node that reads it twice is listed twice.
  [[nodiscard]] std::vector<Node*> readers(TensorId id) const { return uses(id).readers; }

  // Whether anything but the graph's nodes may read it.
  [[nodiscard]] bool is_exposed(TensorId id) const;

  // The writer of a tensor that is read only once, and so may vanish between the two nodes. Else null.
  [[nodiscard]] Node* sole_feeder(TensorId id) const;

  // Whether `node` would give the same results at `place`, as far as the nodes between the two go.
  [[nodiscard]] bool can_move(const Node& node, const Node& place) const;

  void replace(Node& place, Node node);
  void remove(Node& node);

  // The readers of one tensor read another instead.
  void redirect(TensorId from, TensorId to);

 private:
  struct Uses {
    std::vector<Node*> readers, writers;
  };

  Rewriter(Graph& graph, std::span<const TensorId> kept);
  [[nodiscard]] const Uses& uses(TensorId id) const;
  void enter(Node& node);

  Graph& graph_;
  std::span<const TensorId> kept_;
  std::unordered_map<TensorId, Uses> uses_;
};

}  // namespace tutti
