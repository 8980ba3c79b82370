#include "runtime/mpi/mpi_transport.h"

#include <atomic>
#include <cstring>

#include "runtime/base/stopwatch.h"
#include "runtime/comm/value_loops.h"

namespace tutti {
namespace {

MPI_Datatype datatype_of(const Transfer& transfer) { return transfer.dtype == DType::f64 ? MPI_DOUBLE : MPI_FLOAT; }

// Into the first rank's term, a block at a time so that it stays in the cache.
template <class T>
void add_terms(const Transfer& transfer, Range values, int terms) {
  constexpr std::int64_t kBlock = 2048;
  auto* sum = reinterpret_cast<T*>(transfer.values);
  for_each_piece(values, kBlock, [&](Range block) {
    for (int rank = 1; rank < terms; ++rank) {
      const auto* term = reinterpret_cast<const T*>(transfer.values + rank * transfer.stride);
      add_values(term + block.begin, sum + block.begin, block.size());
    }
  });
}

}  // namespace

MpiTransport::MpiTransport(Communicator& world, WaitWatcher& watcher, bool has_threads)
    : world_(world),
      watcher_(watcher),
      has_threads_(has_threads),
      place_(world.place()),
      lanes_(place_.local_ranks),
      everyone_(MPI_COMM_WORLD, 0),
      node_(MPI_COMM_WORLD, place_.node),
      lane_(MPI_COMM_WORLD, place_.local_rank, place_.node),  // every lane has the nodes in one order
      progress_thread_([this](const Transfer& transfer) { carry_out(transfer); }) {
  MPI_Allreduce(MPI_IN_PLACE, &lanes_, 1, MPI_INT, MPI_MIN, everyone_.get());
}

bool MpiTransport::open(bool through_shared_memory) {
  const bool needs_staging = through_shared_memory && place_.local_ranks > 1;
  if (needs_staging && staging_ == nullptr) staging_ = world_.share_on_node(place_.local_ranks * kStagedBytes);
  by_nodes_ = world_.all(through_shared_memory && (staging_ != nullptr || !needs_staging));
  return by_nodes_;
}

void MpiTransport::run(const Transfer& transfer) {
  const WatchedWait wait(&watcher_);
  progress_thread_.run(transfer);
}

void MpiTransport::start(const Transfer& transfer) {
  if (!has_threads_) return run(transfer);
  const WatchedWait wait(&watcher_);
  progress_thread_.start(transfer);
}

void MpiTransport::finish() {
  if (!is_busy()) return;
  const WatchedWait wait(&watcher_);
  progress_thread_.finish();
}

void MpiTransport::pass(std::span<std::byte> bytes, int from, int to) {
  constexpr std::size_t kMessageBytes = std::size_t{1} << 26U;
  constexpr int kTag = 1;
  finish();
  for (std::size_t done = 0; done < bytes.size() && from != to; done += kMessageBytes) {
    const WatchedWait wait(&watcher_);
    const auto size = static_cast<int>(std::min(kMessageBytes, bytes.size() - done));
    if (place_.rank == from) {
      MPI_Ssend(bytes.data() + done, size, MPI_BYTE, to, kTag, everyone_.get());
    } else {
      MPI_Recv(bytes.data() + done, size, MPI_BYTE, from, kTag, everyone_.get(), MPI_STATUS_IGNORE);
    }
  }
}

Traffic MpiTransport::traffic() const {
  return {traffic_.wait_seconds, traffic_.sent_bytes + point_to_point_.sent_bytes()};
}

void MpiTransport::carry_out(const Transfer& transfer) {
  const Route route = route_of(transfer, place_, by_nodes_, progress_thread_.is_in_background());
  if (route == Route::mpi_sum) return sum_small(transfer);
  // Meeting first tells the wait for the slowest rank from the transfer.
  traffic_.wait_seconds += meet(everyone_);
  if (route == Route::mpi_gather) return gather_parts(transfer);
  if (route == Route::among_nodes) return combine_nodes(transfer);
  if (route == Route::staged) return sum_through_staging(transfer);
  point_to_point_.carry_out(transfer, everyone_, Strand(transfer, place_.ranks, 0, 1));
}

void MpiTransport::gather_parts(const Transfer& transfer) {
  MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, transfer.values, static_cast<int>(transfer.count / place_.ranks),
                datatype_of(transfer), everyone_.get());
  traffic_.sent_bytes += static_cast<std::int64_t>(sent_bytes(transfer, place_.ranks));
}

// A blocking collective matches only its like, and all ranks start the same transfers in the background.
void MpiTransport::sum_small(const Transfer& transfer) {
  const auto count = static_cast<int>(transfer.count);
  MPI_Datatype type = datatype_of(transfer);
  if (!by_nodes_ || place_.nodes > 1) traffic_.sent_bytes += static_cast<std::int64_t>(transfer.bytes());
  if (progress_thread_.is_in_background()) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, transfer.values, count, type, MPI_SUM, everyone_.get(), &request);
    // NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): the progress thread waits
    traffic_.wait_seconds += progress_thread_.await({&request, 1});
    return;
  }
  const Stopwatch waiting;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  MPI_Allreduce(MPI_IN_PLACE, transfer.values, count, type, MPI_SUM, everyone_.get());
  std::atomic_thread_fence(std::memory_order_seq_cst);
  traffic_.wait_seconds += waiting.seconds();
}

void MpiTransport::sum_through_staging(const Transfer& transfer) {
  const bool is_alone = place_.local_ranks == 1;
  for (std::size_t done = 0; done < transfer.bytes(); done += kStagedBytes) {
    const std::size_t bytes = std::min(kStagedBytes, transfer.bytes() - done);
    std::byte* own = transfer.values + done;
    Transfer piece = transfer;
    piece.values = is_alone ? own : staging_;
    piece.count = static_cast<std::int64_t>(bytes / size_of(transfer.dtype));
    piece.stride = kStagedBytes;
    if (!is_alone) std::memcpy(staging_ + place_.local_rank * kStagedBytes, own, bytes);
    meet(node_);
    combine_nodes(piece);
    if (!is_alone) std::memcpy(own, staging_, bytes);
    meet(node_);
  }
}

// The node's ranks have met.
void MpiTransport::combine_nodes(const Transfer& transfer) {
  if (place_.local_rank < lanes_) {
    const Strand strand(transfer, place_.nodes, place_.local_rank, lanes_);
    if (transfer.kind != Transfer::Kind::gather_parts) {
      strand.for_each_run({0, strand.count}, [&](std::int64_t first, std::int64_t, std::int64_t length) {
        with_float_type(transfer.dtype, [&]<class T>(T) {
          add_terms<T>(transfer, {first, first + length}, place_.local_ranks);
        });
      });
    }
    point_to_point_.carry_out(transfer, lane_, strand);
  }
  meet(node_);
}

// Also orders the ranks' accesses to shared memory. Gives the seconds for which it held up the main thread.
double MpiTransport::meet(const OwnedComm& ranks) {
  if (ranks.size() == 1) return 0;
  MPI_Request request = MPI_REQUEST_NULL;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  MPI_Ibarrier(ranks.get(), &request);
  const double seconds = progress_thread_.await({&request, 1});
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return seconds;
}

}  // namespace tutti
