// Takes the place of the progress thread and of the loops over values. The rest of the transport is the program's own.

#include "tests/scale/simulated_rank.h"

#include <simgrid/actor.h>

#include <cmath>
#include <map>
#include <utility>

#include "runtime/comm/route.h"
#include "runtime/comm/value_loops.h"
#include "runtime/math/half.h"
#include "runtime/mpi/progress_thread.h"

namespace tutti {
namespace {

using simulation::own_rank;

constexpr double kNap = std::chrono::duration<double>(kProgressNap).count();

void sleep_until(double time) {
  if (const double seconds = time - MPI_Wtime(); seconds > 0) sg_actor_sleep_for(seconds);
}

// A rank's threads wait for each other after every op, so what one core loses, all lose.
void do_owed_work() {
  const double seconds = std::exchange(own_rank().owed_work, 0);
  if (seconds == 0) return;
  if (MPI_Wtime() < own_rank().time) own_rank().time += seconds;
  sg_actor_sleep_for(seconds);
}

// While the rank computes, the real thread notices an end at its next poll, and each handshake costs it one more.
void wait_in_naps(std::span<MPI_Request> requests, int handshakes) {
  const double start = MPI_Wtime();
  MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
  sleep_until(std::min(start + (std::ceil((MPI_Wtime() - start) / kNap) + handshakes) * kNap, own_rank().time));
}

}  // namespace

simulation::Rank& simulation::own_rank() {
  static std::map<aid_t, Rank> ranks;
  return ranks[sg_actor_self_get_pid()];
}

void simulation::catch_up() {
  sleep_until(own_rank().time);
  own_rank().time = MPI_Wtime();
}

ProgressThread::ProgressThread(std::function<void(const Transfer&)> carry_out) : carry_out_(std::move(carry_out)) {}

ProgressThread::~ProgressThread() = default;

void ProgressThread::start(const Transfer& transfer) {
  ring_.at(started_++) = transfer;
  own_rank().start_times.push_back(own_rank().time);
}

// Only now is it known until when the transfers were in the background.
void ProgressThread::finish() {
  own_rank().is_in_background = true;
  for (std::size_t index = 0; index < started_; ++index) {
    sleep_until(own_rank().start_times[index]);
    carry_out_(ring_.at(index));
    do_owed_work();
  }
  own_rank().is_in_background = false;
  own_rank().start_times.clear();
  started_ = 0;
  simulation::catch_up();
}

void ProgressThread::run(const Transfer& transfer) {
  finish();
  carry_out_(transfer);
  do_owed_work();
  simulation::catch_up();
}

// NOLINTBEGIN(readability-convert-member-functions-to-static): the real ones are not
bool ProgressThread::is_in_background() const { return own_rank().is_in_background; }

double ProgressThread::await(std::span<MPI_Request> requests) {
  if (!requests.empty() && requests[0] != MPI_REQUEST_NULL) wait_in_naps(requests, 1);
  return 0;
}
// NOLINTEND(readability-convert-member-functions-to-static)

template <class From, class To>
void copy_values(const From* /*from*/, To* /*to*/, std::int64_t count) {
  own_rank().owed_work += static_cast<double>(count * std::max(sizeof(From), sizeof(To))) / simulation::add_rate;
}

template <class From, class To>
void add_values(const From* from, To* to, std::int64_t count) {
  copy_values(from, to, count);
}

template void copy_values(const float*, float*, std::int64_t);
template void copy_values(const double*, double*, std::int64_t);
template void copy_values(const float*, math::BFloat16*, std::int64_t);
template void copy_values(const math::BFloat16*, float*, std::int64_t);
template void add_values(const float*, float*, std::int64_t);
template void add_values(const double*, double*, std::int64_t);
template void add_values(const math::BFloat16*, float*, std::int64_t);

}  // namespace tutti

// NOLINTBEGIN(readability-identifier-naming, clang-analyzer-optin.mpi.MPI-Checker): MPI's profiling interface

int MPI_Isend(const void* buf, int count, MPI_Datatype datatype, int dst, int tag, MPI_Comm comm,
              MPI_Request* request) {
  tutti::do_owed_work();
  ++tutti::own_rank().messages;
  return PMPI_Isend(buf, count, datatype, dst, tag, comm, request);
}

// By dissemination, as in Open MPI and MPICH. SimGrid's own goes through rank 0, and would need no polls.
int MPI_Ibarrier(MPI_Comm comm, MPI_Request* request) {
  constexpr int kTag = 2;
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  for (int distance = 1; distance < size; distance *= 2) {
    std::array<MPI_Request, 2> requests{};
    MPI_Irecv(nullptr, 0, MPI_BYTE, (rank + size - distance) % size, kTag, comm, requests.data());
    MPI_Isend(nullptr, 0, MPI_BYTE, (rank + distance) % size, kTag, comm, &requests[1]);
    tutti::wait_in_naps(requests, 0);
  }
  *request = MPI_REQUEST_NULL;
  return MPI_SUCCESS;
}

// NOLINTEND(readability-identifier-naming, clang-analyzer-optin.mpi.MPI-Checker)
