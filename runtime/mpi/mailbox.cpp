#include "runtime/mpi/mailbox.h"

#include <algorithm>
#include <type_traits>

namespace tutti {
namespace {

static_assert(std::is_trivially_copyable_v<Letter>);

bool has_ended(MPI_Request& request) {
  int ended = 0;
  MPI_Test(&request, &ended, MPI_STATUS_IGNORE);
  return ended != 0;
}

}  // namespace

Mailbox::Mailbox() {
  MPI_Comm_dup(MPI_COMM_WORLD, &channel_);
  // A rank that cannot be reached is to be named, which MPI's own abort would forestall.
  MPI_Comm_set_errhandler(channel_, MPI_ERRORS_RETURN);
  MPI_Comm_rank(channel_, &rank_);
  MPI_Comm_size(channel_, &ranks_);
  outgoing_.resize(static_cast<std::size_t>(ranks_) * Letter::kKinds);
  sending_.resize(outgoing_.size(), MPI_REQUEST_NULL);
  MPI_Recv_init(&incoming_, sizeof(Letter), MPI_BYTE, MPI_ANY_SOURCE, 0, channel_, &receiving_);
  MPI_Start(&receiving_);
}

// MPI must not stop with letters under way. A send ends once it is received, so after the barrier there are none.
Mailbox::~Mailbox() {
  while (!std::ranges::all_of(sending_, has_ended)) receive();
  MPI_Request all_sent = MPI_REQUEST_NULL;
  MPI_Ibarrier(channel_, &all_sent);
  while (!has_ended(all_sent)) receive();
  MPI_Cancel(&receiving_);
  while (!has_ended(receiving_)) {
  }
  MPI_Request_free(&receiving_);
  MPI_Comm_free(&channel_);
}

void Mailbox::send(int to, const Letter& letter) {
  const std::size_t slot = static_cast<std::size_t>(to) * Letter::kKinds + static_cast<std::size_t>(letter.kind);
  if (!has_ended(sending_[slot])) return;
  outgoing_[slot] = letter;
  MPI_Issend(&outgoing_[slot], sizeof(Letter), MPI_BYTE, to, 0, channel_, &sending_[slot]);
}

std::optional<Letter> Mailbox::receive() {
  // MPI moves only while it is called, and opening a connection takes it several steps.
  constexpr int kTries = 4;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    int arrived = 0;
    const int status = MPI_Test(&receiving_, &arrived, MPI_STATUS_IGNORE);
    if (arrived == 0) continue;
    const Letter letter = incoming_;
    MPI_Start(&receiving_);
    if (status == MPI_SUCCESS) return letter;
  }
  return std::nullopt;
}

}  // namespace tutti
