#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/graph/graph.h"

namespace tutti {

// Which nodes touch each tensor, by their index.
class Usage {
 public:
  struct Entry {
    TensorId storage = kNoTensor;         // the tensor that this one is a view of, or itself
    std::optional<std::size_t> producer;  // the first writer
    int reads = 0;
    std::size_t last_use = 0;  // kept for storage tensors, over all their views
  };

  // The `kept` tensors count as read after the last node.
  explicit Usage(const Graph& graph, std::span<const TensorId> kept = {});

  const Entry& operator[](TensorId id) const { return entries_[static_cast<std::size_t>(id)]; }

 private:
  Entry& entry(TensorId id) { return entries_[static_cast<std::size_t>(id)]; }

  std::vector<Entry> entries_;
};

}  // namespace tutti
