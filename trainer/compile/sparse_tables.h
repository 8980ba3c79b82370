#pragma once

#include "trainer/compile/replica_graph.h"

namespace tutti {

// Of all sparse tables.
std::size_t table_moment_bytes(const RunSpec& spec, const ParameterStore& state);

// Where a table keeps Adam's two moments, side by side in each row.
Tensor table_moments(const Tensor& table);

// Appends to a step's graph what becomes of its sparse tables. Nothing here follows a table's size.
class SparseTables {
 public:
  // Finds the gradients that differentiation has left in the graph.
  explicit SparseTables(ReplicaGraph& graph);

  [[nodiscard]] std::vector<TensorId> gradient_values() const;

  // One optimizer step on the gradients as they now stand.
  void update(TensorId totals);

  // From here on, the gradients are those of the period so far, or only their ids.
  void extend_to_period(bool with_values);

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

  ReplicaGraph& graph_;
  std::vector<Table> tables_;
};

}  // namespace tutti
