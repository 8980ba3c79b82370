#pragma once

#include <memory>

#include "runtime/base/range.h"
#include "runtime/mpi/owned_comm.h"
#include "runtime/mpi/progress_thread.h"

namespace tutti {

// Cuts a transfer's values into a part for each member, and each part into a strip for each lane.
struct Strips {
  std::int64_t count = 0;
  int members = 1;
  int lane = 0;
  int lanes = 1;

  [[nodiscard]] Range of(int member) const;
};

// Collectives in which each member sends every other the strip that it owns, and gets the result back. Unlike MPI's
// own, they can add bf16 in fp32, allocate nothing, and are no slower in the background.
class Pairwise {
 public:
  explicit Pairwise(ProgressThread& progress_thread);

  void carry_out(const Transfer& transfer, const OwnedComm& members, const Strips& strips);

  [[nodiscard]] std::int64_t sent_bytes() const { return sent_bytes_; }

 private:
  enum class Direction : std::uint8_t { to_owners, from_owners };

  template <class T, class Wire>
  void exchange(T* values, const OwnedComm& members, const Strips& strips, Direction direction);

  ProgressThread& progress_thread_;
  std::unique_ptr<std::byte[]> outgoing_, incoming_;  // NOLINT(modernize-avoid-c-arrays): a vector would touch them
  std::int64_t sent_bytes_ = 0;
};

}  // namespace tutti
