#pragma once

#include <memory>

#include "runtime/comm/recursive_exchange.h"
#include "runtime/comm/route.h"
#include "runtime/mpi/owned_comm.h"
#include "runtime/mpi/progress_thread.h"

namespace tutti {

// Large collectives, as the messages of a RecursiveExchange. Unlike MPI's own, they add bf16 in fp32, allocate nothing,
// are no slower in the background, and give the same bits under every MPI.
class PointToPoint {
 public:
  explicit PointToPoint(ProgressThread& progress_thread);

  void carry_out(const Transfer& transfer, const OwnedComm& members, const Strand& strand);

  [[nodiscard]] std::int64_t sent_bytes() const { return sent_bytes_; }

 private:
  template <class T, class Wire>
  void exchange(Transfer::Kind kind, T* values, const OwnedComm& members, const Strand& strand);

  template <class T, class Wire>
  void play_round(const RecursiveExchange::Round& round, T* values, MPI_Comm members, const Strand& strand);

  ProgressThread& progress_thread_;
  std::unique_ptr<std::byte[]> outgoing_, incoming_;  // NOLINT(modernize-avoid-c-arrays): a vector would touch them
  std::int64_t sent_bytes_ = 0;
};

}  // namespace tutti
