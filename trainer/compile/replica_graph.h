#pragma once

#include "runtime/ops/collectives.h"
#include "runtime/ops/loss_scale.h"
#include "trainer/compile/replica_layout.h"

namespace tutti {

// The layers of the nodes that follow the backward pass.
inline constexpr const char* kAfterModel = "(optimizer)";
inline constexpr const char* kAveraging = "(averaging)";

// A graph over a replica's memory, while it is being built.
struct ReplicaGraph : Graph {
  const RunSpec& spec;
  const ReplicaLayout& layout;
  TensorId control;

  ReplicaGraph(const RunSpec& spec, const ReplicaLayout& layout)
      : spec(spec), layout(layout), control(fixed(layout.exchange.control)) {}

  TensorId fixed(const Tensor& tensor) { return add_tensor(tensor.type, tensor.place); }

  // Of the flat values that start at `start`.
  TensorId flat(Place start, Range values) {
    return add_tensor({{values.size()}, layout.dtype}, {start.region, start.offset + layout.bytes(values.begin)});
  }
  TensorId flat(Place start, std::size_t bytes) { return flat(start, {0, layout.values(bytes)}); }

  TensorId loss_scale() {
    return layout.loss_scale ? add_tensor(ops::LossScale::type(), *layout.loss_scale) : kNoTensor;
  }

  [[nodiscard]] std::size_t moment_count() const {
    return static_cast<std::size_t>(math::moment_count(spec.optimizer.rule));
  }

  void sum_over_ranks(TensorId x) {
    if (layout.place.ranks > 1) add_node(make_op<ops::AllReduce>(), {}, {x});
  }

  // A collective among the layout's members.
  template <class Collective>
  [[nodiscard]] OpPointer among_members(bool as_bf16, bool in_background) const {
    Collective op;
    op.as_bf16 = as_bf16;
    op.in_background = in_background;
    op.shared = layout.shares_dense;
    op.stride = layout.shares_dense ? layout.flat_bytes() : 0;
    return make_op<Collective>(op);
  }
};

}  // namespace tutti
