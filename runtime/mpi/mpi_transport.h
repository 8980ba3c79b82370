#pragma once

#include "runtime/comm/watched_wait.h"
#include "runtime/mpi/point_to_point.h"

namespace tutti {

// Sums within each node first, in shared memory. Then local rank l of every node carries strand l of the sum between
// the nodes, for as many lanes as the smallest node has ranks.
//
// Making and destroying it are collective.
class MpiTransport : public Transport {
 public:
  // Without `has_threads`, MPI allows no calls from a second thread, and nothing runs in the background.
  MpiTransport(Communicator& world, WaitWatcher& watcher, bool has_threads);

  bool open(bool through_shared_memory) override;
  void run(const Transfer& transfer) override;
  void start(const Transfer& transfer) override;
  void finish() override;
  [[nodiscard]] bool is_busy() const override { return progress_thread_.is_busy(); }
  void pass(std::span<std::byte> bytes, int from, int to) override;
  [[nodiscard]] Traffic traffic() const override;

 private:
  void carry_out(const Transfer& transfer);
  void sum_small(const Transfer& transfer);
  void gather_parts(const Transfer& transfer);
  void sum_through_staging(const Transfer& transfer);
  void combine_nodes(const Transfer& transfer);
  double meet(const OwnedComm& ranks);

  Communicator& world_;
  WaitWatcher& watcher_;
  bool has_threads_;
  RankPlace place_;
  int lanes_;
  OwnedComm everyone_, node_, lane_;
  bool by_nodes_ = false;
  std::byte* staging_ = nullptr;  // a slot for each of the node's ranks; null if there is only one
  Traffic traffic_;
  ProgressThread progress_thread_;
  PointToPoint point_to_point_{progress_thread_};
};

}  // namespace tutti
