#include "runtime/comm/route.h"

#include <limits>

#include "runtime/ops/collectives.h"

namespace tutti {

Route route_of(const Transfer& transfer, RankPlace place, bool by_nodes, bool in_background) {
  constexpr std::size_t kSmallBytes = 4096;
  if (transfer.shared) return Route::among_nodes;
  // Open MPI tunes only its blocking collectives, and those would spin on a core that computes.
  if (transfer.kind == Transfer::Kind::gather_parts && !in_background &&
      transfer.count <= std::numeric_limits<int>::max()) {
    return Route::mpi_gather;
  }
  if (transfer.kind != Transfer::Kind::all_reduce) return Route::among_ranks;
  if (!transfer.as_bf16 && transfer.bytes() <= kSmallBytes) return Route::mpi_sum;
  return by_nodes && place.nodes < place.ranks ? Route::staged : Route::among_ranks;
}

Transfer transfer_of(const Graph& graph, const Node& node) {
  using Kind = Transfer::Kind;
  const TensorType& type = graph.type(node.outputs[0]);
  const auto* op = node.as<ops::InPlaceCollective>();
  // Any type of the right size will do for moving values.
  if (op == nullptr) return {Kind::gather_parts, nullptr, static_cast<std::int64_t>(type.bytes() / sizeof(float))};
  Kind kind = Kind::gather_parts;
  if (node.as<ops::AllReduce>() != nullptr) kind = Kind::all_reduce;
  if (node.as<ops::ReduceScatter>() != nullptr) kind = Kind::reduce_scatter;
  return {kind, nullptr, type.count(), type.dtype, op->as_bf16 && type.dtype == DType::f32, op->shared, op->stride};
}

double sent_bytes(const Transfer& transfer, int members) {
  const double passes = transfer.kind == Transfer::Kind::all_reduce ? 2 : 1;
  return passes * static_cast<double>(transfer.bytes()) / (transfer.as_bf16 ? 2 : 1) * (members - 1) / members;
}

Strand::Strand(const Transfer& transfer, int members, int lane, int lanes) {
  constexpr std::int64_t kValuesPerLine = 16;
  const int runs = transfer.kind == Transfer::Kind::all_reduce || lanes == 1 ? 1 : members;
  stride = transfer.count / runs;
  const Range strip = blocked_share_of(stride, kValuesPerLine, lane, lanes);
  start = strip.begin;
  run = strip.size();
  count = run * runs;
}

}  // namespace tutti
