#pragma once

#include <mpi.h>

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/comm/attendance.h"

namespace tutti {

// How many others a rank sends its heartbeat to.
inline constexpr int kWitnesses = 3;

struct Letter {
  enum class Kind : std::uint8_t { heartbeat, call, answer };
  static constexpr int kKinds = 3;

  Kind kind = Kind::heartbeat;
  std::int64_t call = 0;  // counts a caller's roll calls, and comes back in the answer
  RankStatus sender;
  std::array<RankStatus, kWitnesses> witnessed;
};

// Letters between all ranks, apart from their other traffic. Sending and receiving never block or allocate, whatever
// state the other rank is in. Making and destroying it are collective.
class Mailbox {
 public:
  Mailbox();
  ~Mailbox();
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int ranks() const { return ranks_; }

  // Drops the letter if that rank has not yet taken the last one of its kind, so nothing piles up at a frozen rank.
  void send(int to, const Letter& letter);

  std::optional<Letter> receive();

 private:
  MPI_Comm channel_ = MPI_COMM_NULL;
  int rank_ = 0;
  int ranks_ = 0;
  Letter incoming_;
  MPI_Request receiving_ = MPI_REQUEST_NULL;
  std::vector<Letter> outgoing_;  // by rank, then by kind
  std::vector<MPI_Request> sending_;
};

}  // namespace tutti
