#pragma once

#include <chrono>

#include "runtime/base/range.h"
#include "runtime/comm/transport.h"
#include "runtime/graph/graph.h"

// How a transfer travels. The transport goes by this, and so does the model that predicts its time.
namespace tutti {

// What a rank sends before it waits for its partners.
inline constexpr std::int64_t kRoundBytes = std::int64_t{2} << 20U;

// The same for NCCL's sums in bf16. It holds a bucket of the default size.
inline constexpr std::int64_t kGpuRoundBytes = std::int64_t{16} << 20U;

// What a rank copies to shared memory at a time.
inline constexpr std::size_t kStagedBytes = std::size_t{2} << 20U;

// Between the progress thread's polls. A socket's buffer holds more than a 10 Gbit/s link carries in this time.
inline constexpr std::chrono::microseconds kProgressNap{200};

enum class Route : std::uint8_t {
  mpi_sum,      // a small one, which costs only latency
  mpi_gather,   // which has no rounding that could depend on the MPI
  among_nodes,  // of values that lie in a node's shared memory
  staged,       // likewise, after a copy to there
  among_ranks,
};

// `by_nodes` is what Transport::open() gave.
Route route_of(const Transfer& transfer, RankPlace place, bool by_nodes, bool in_background);

// Of an ops::InPlaceCollective or an ops::AllGather, without the address.
Transfer transfer_of(const Graph& graph, const Node& node);

// What each of so many members sends for it, by any algorithm that wastes no bytes.
double sent_bytes(const Transfer& transfer, int members);

// The values that one of a node's ranks carries between the nodes: runs of equal length, at equal distances.
struct Strand {
  // Under a scatter or a gather, each lane has a strip of each member's part.
  Strand(const Transfer& transfer, int members, int lane, int lanes);

  std::int64_t count, start, run, stride;

  // body(place in the transfer, place in `values`, length) for each contiguous piece. `values` may wrap round.
  template <class Body>
  void for_each_run(Range values, Body body) const {
    for (std::int64_t at = values.begin, length = 0; at < values.end; at += length) {
      length = std::min(run - at % run, values.end - at);
      body(place_of(at), at - values.begin, length);
    }
  }

  [[nodiscard]] std::int64_t place_of(std::int64_t at) const { return start + at % count / run * stride + at % run; }
  [[nodiscard]] bool is_contiguous(Range values) const { return values.begin % run + values.size() <= run; }
};

}  // namespace tutti
