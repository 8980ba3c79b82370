#include "runtime/mpi/roll_call.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "runtime/mpi/mpi_world.h"

namespace tutti {
namespace {

// With the two seconds that mpirun takes to kill, these end a job within ten seconds of the timeout.
constexpr double kStaggerSeconds = 1;  // between the first and the last rank's turn to call
constexpr double kAnswerSeconds = 3;
constexpr double kRecallSeconds = 1;                                   // while a slow rank is given time
constexpr double kYieldSeconds = kAnswerSeconds + kRecallSeconds + 1;  // to another caller

constexpr Pause kTickWhileCalling{10};

// From a rank to its witnesses. Spread out, so that a dead node does not take them all with it.
int witness_distance(int witness, int ranks) { return 1 + witness * (ranks - 1) / kWitnesses; }

std::vector<Attendance> list_ranks(const Mailbox& mailbox) {
  RankAddress own{.pid = getpid()};
  gethostname(own.host.data(), own.host.size() - 1);
  std::vector<RankAddress> addresses(mailbox.ranks());
  MPI_Allgather(&own, sizeof own, MPI_BYTE, addresses.data(), sizeof own, MPI_BYTE, MPI_COMM_WORLD);
  std::vector<Attendance> ranks(addresses.size());
  for (int rank = 0; rank < mailbox.ranks(); ++rank) {
    ranks[rank].address = addresses[rank];
    ranks[rank].status.rank = rank;
  }
  return ranks;
}

}  // namespace

RollCall::RollCall(Watchdog& watchdog)
    : watchdog_(watchdog),
      ranks_(list_ranks(mailbox_)),
      own_(ranks_[mailbox_.rank()].status),
      timer_(watchdog.waits()),
      thread_(start_ticker([this] { return tick(); })) {}

Pause RollCall::tick() {
  watchdog_.reassure();
  update_own_status();
  while (const std::optional<Letter> letter = mailbox_.receive()) read(*letter);

  if (calling_until_) {
    if (now_ > *calling_until_ || std::ranges::all_of(ranks_, &Attendance::answered)) conclude();
  } else if (should_call()) {
    call();
  } else if (now_ > no_call_before_) {  // MPI warns of letters to ranks that a caller is ending
    for (int witness = 0; witness < kWitnesses; ++witness) {
      send((own_.rank + witness_distance(witness, mailbox_.ranks())) % mailbox_.ranks(), Letter::Kind::heartbeat);
    }
  }
  return calling_until_ ? kTickWhileCalling : kTick;
}

void RollCall::update_own_status() {
  now_ = clock_.seconds();
  ++own_.serial;
  own_.activity = last_reported_activity();
  own_.waited = timer_.waited(now_);
  own_.idle = meter_.idle_seconds(own_.activity, now_);
}

void RollCall::read(const Letter& letter) {
  const int sender = letter.sender.rank;
  remember(letter.sender);
  for (const RankStatus& status : letter.witnessed) remember(status);
  if (letter.kind == Letter::Kind::answer && letter.call == calls_) ranks_[sender].answered = true;
  if (letter.kind != Letter::Kind::call) return;

  // Letters keep their order, so whoever gets this answer has already seen any call of this rank's.
  send(sender, Letter::Kind::answer, letter.call);
  if (sender < own_.rank) calling_until_.reset();
  if (!calling_until_) no_call_before_ = now_ + kYieldSeconds;
}

void RollCall::remember(const RankStatus& status) {
  RankStatus& known = ranks_[status.rank].status;
  if (status.serial > known.serial) known = status;
}

void RollCall::send(int to, Letter::Kind kind, std::int64_t call) {
  Letter letter{.kind = kind, .call = call, .sender = own_, .witnessed = {}};
  const int ranks = mailbox_.ranks();
  for (int witness = 0; witness < kWitnesses; ++witness) {
    letter.witnessed.at(witness) = ranks_[(own_.rank + ranks - witness_distance(witness, ranks)) % ranks].status;
  }
  mailbox_.send(to, letter);
}

// In turns, or else all ranks of a large job would write to all others at once.
bool RollCall::should_call() const {
  const double turn = kStaggerSeconds * own_.rank / mailbox_.ranks();
  return own_.waited > collective_timeout() + turn && now_ > no_call_before_ + turn;
}

void RollCall::call() {
  ++calls_;
  calling_until_ = now_ + kAnswerSeconds;
  for (int rank = 0; rank < mailbox_.ranks(); ++rank) {
    ranks_[rank].answered = rank == own_.rank;
    if (rank != own_.rank) send(rank, Letter::Kind::call, calls_);
  }
}

void RollCall::conclude() {
  calling_until_.reset();
  no_call_before_ = now_ + kRecallSeconds;
  if (own_.waited <= collective_timeout()) return;  // the wait has ended meanwhile
  const std::optional<std::string> reason = judge_attendance(ranks_, collective_timeout());
  if (!reason) return;
  std::fprintf(stderr, "tutti: error: %s\n", reason->c_str());
  abort_mpi_world(EXIT_FAILURE);
}

}  // namespace tutti
