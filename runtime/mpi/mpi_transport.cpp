#include "runtime/mpi/mpi_transport.h"

#include <atomic>
#include <cstring>

#include "runtime/base/stopwatch.h"

namespace tutti {
namespace {

// Up to here a message costs only latency, and MPI's own algorithms take the fewest rounds.
constexpr std::size_t kSmallBytes = 4096;

constexpr std::size_t kSlotBytes = std::size_t{2} << 20U;

std::size_t bytes_of(const Transfer& transfer) { return transfer.count * size_of(transfer.dtype); }

// Into the first rank's term, a block at a time so that it stays in the cache.
template <class T>
void add_terms(const Transfer& transfer, Range values, int terms) {
  constexpr std::int64_t kBlock = 2048;
  auto* sum = reinterpret_cast<T*>(transfer.values);
  for (std::int64_t begin = values.begin; begin < values.end; begin += kBlock) {
    const std::int64_t end = std::min(begin + kBlock, values.end);
    for (int rank = 1; rank < terms; ++rank) {
      const auto* term = reinterpret_cast<const T*>(transfer.values + rank * transfer.stride);
      for (std::int64_t i = begin; i < end; ++i) sum[i] += term[i];
    }
  }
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
  if (needs_staging && staging_ == nullptr) staging_ = world_.share_on_node(place_.local_ranks * kSlotBytes);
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

Traffic MpiTransport::traffic() const { return {traffic_.wait_seconds, traffic_.sent_bytes + pairwise_.sent_bytes()}; }

void MpiTransport::carry_out(const Transfer& transfer) {
  const bool is_private_sum = transfer.kind == Transfer::Kind::all_reduce && !transfer.shared;
  if (is_private_sum && !transfer.as_bf16 && bytes_of(transfer) <= kSmallBytes) return sum_small(transfer);
  // Meeting first tells the wait for the slowest rank from the transfer.
  traffic_.wait_seconds += meet(everyone_);
  if (transfer.shared) return combine_nodes(transfer);
  if (is_private_sum && by_nodes_ && place_.nodes < place_.ranks) return sum_through_staging(transfer);
  pairwise_.carry_out(transfer, everyone_, {transfer.count, place_.ranks});
}

// A blocking collective matches only its like, and all ranks start the same transfers in the background.
void MpiTransport::sum_small(const Transfer& transfer) {
  const auto count = static_cast<int>(transfer.count);
  MPI_Datatype type = transfer.dtype == DType::f64 ? MPI_DOUBLE : MPI_FLOAT;
  if (!by_nodes_ || place_.nodes > 1) traffic_.sent_bytes += static_cast<std::int64_t>(bytes_of(transfer));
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
  for (std::size_t done = 0; done < bytes_of(transfer); done += kSlotBytes) {
    const std::size_t bytes = std::min(kSlotBytes, bytes_of(transfer) - done);
    std::byte* own = transfer.values + done;
    Transfer piece = transfer;
    piece.values = is_alone ? own : staging_;
    piece.count = static_cast<std::int64_t>(bytes / size_of(transfer.dtype));
    piece.stride = kSlotBytes;
    if (!is_alone) std::memcpy(staging_ + place_.local_rank * kSlotBytes, own, bytes);
    meet(node_);
    combine_nodes(piece);
    if (!is_alone) std::memcpy(own, staging_, bytes);
    meet(node_);
  }
}

// The node's ranks have met.
void MpiTransport::combine_nodes(const Transfer& transfer) {
  if (place_.local_rank < lanes_) {
    const Strips strips{transfer.count, place_.nodes, place_.local_rank, lanes_};
    for (int node = 0; node < place_.nodes && transfer.kind != Transfer::Kind::gather_parts; ++node) {
      with_float_type(transfer.dtype, [&]<class T>(T) { add_terms<T>(transfer, strips.of(node), place_.local_ranks); });
    }
    pairwise_.carry_out(transfer, lane_, strips);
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
