#pragma once

#include "trainer/compile/replica_layout.h"

namespace tutti {

// Of all sparse tables. Rejects an optimizer that cannot step them.
std::size_t table_moment_bytes(const RunSpec& spec, const ParameterStore& state);

// Where a table keeps Adam's two moments, side by side in each row.
Tensor table_moments(const Tensor& table);

// Appends to a step's graph what becomes of its sparse tables. Nothing here follows a table's size.
class SparseTables {
 public:
  // Finds the gradients that differentiation has left in the graph.
  SparseTables(Graph& graph, const RunSpec& spec, const ReplicaLayout& layout, TensorId control);

  [[nodiscard]] std::vector<TensorId> gradient_values() const;

  // One optimizer step on the gradients as they now stand.
  void update(TensorId totals);

  // From here on, the gradients are those of the window so far, or only their ids.
  void extend_to_window(bool with_values);

  // From here on, they are those of all ranks.
  void extend_to_ranks(bool with_values);

  // The rows that the ids name, and their moments, become their mean over the replicas. The others are equal already.
  void average();

 private:
  struct Table {
    std::string layer;
    TensorId weight, moments;
    TensorId values, ids;
  };

  template <class Extend>
  void extend(bool with_values, Extend extended);

  Graph& graph_;
  const RunSpec& spec_;
  const ReplicaLayout& layout_;
  TensorId control_;
  std::vector<Table> tables_;
};

}  // namespace tutti
