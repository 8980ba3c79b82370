#include "runtime/cuda/nccl_group.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>

#include "runtime/base/error.h"

namespace tutti::cuda {
namespace {

// A sleep costs more than most waits last.
constexpr double kSpinSeconds = 0.002;
constexpr std::chrono::microseconds kNap{50};

// How long a rank that is leaving waits for the others.
constexpr double kGraceSeconds = 3;

ncclDataType_t nccl_type(DType dtype) { return dtype == DType::f64 ? ncclFloat64 : ncclFloat32; }

bool is_failure(ncclResult_t status) { return status != ncclSuccess && status != ncclInProgress; }

}  // namespace

std::string NcclGroup::make_id() {
  ncclUniqueId id{};
  if (const ncclResult_t status = ncclGetUniqueId(&id); status != ncclSuccess) {
    fail("NCCL cannot start: {}; NCCL_DEBUG=WARN shows why", ncclGetErrorString(status));
  }
  return {id.internal, sizeof id.internal};
}

NcclGroup::NcclGroup(const std::string& id, Communicator& host, double timeout_seconds)
    : rank_(host.place().rank),
      ranks_(host.place().ranks),
      watcher_(dynamic_cast<WaitWatcher*>(&host)),
      timeout_seconds_(timeout_seconds) {
  // Else NCCL takes each algorithm's buffers on its first use, after Tutti has planned with that memory.
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);
  ncclUniqueId unique{};
  id.copy(unique.internal, sizeof unique.internal);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  finish(ncclCommInitRankConfig(&communicator_, ranks_, unique, rank_, &config), "start-up");
}

NcclGroup::~NcclGroup() {
  if (communicator_ == nullptr || is_unwinding()) {
    abort();
    return;
  }
  try {
    finish(ncclCommFinalize(communicator_), "shutdown", Patience::brief);
    ncclCommDestroy(communicator_);
  } catch (const std::exception&) {
    abort();  // all sums have ended, so nothing is lost
  }
}

void NcclGroup::all_gather(const std::byte* own, std::byte* all, std::size_t bytes, cudaStream_t stream) {
  if (communicator_ == nullptr) fail("{}", failure_);
  finish(ncclAllGather(own, all, bytes, ncclUint8, communicator_, stream), "collective");
}

void NcclGroup::all_reduce(std::byte* values, std::int64_t count, DType dtype, cudaStream_t stream) {
  if (communicator_ == nullptr) fail("{}", failure_);
  finish(ncclAllReduce(values, values, count, nccl_type(dtype), ncclSum, communicator_, stream), "collective");
}

void NcclGroup::reduce_scatter(std::byte* values, std::int64_t count, DType dtype, cudaStream_t stream) {
  if (communicator_ == nullptr) fail("{}", failure_);
  std::byte* own = values + rank_ * count * size_of(dtype);
  finish(ncclReduceScatter(values, own, count, nccl_type(dtype), ncclSum, communicator_, stream), "collective");
}

void NcclGroup::exchange(std::span<const Swap> swaps, cudaStream_t stream) {
  if (communicator_ == nullptr) fail("{}", failure_);
  require_healthy(ncclGroupStart(), "collective");
  ncclResult_t status = ncclSuccess;
  for (const auto& [to, sent, from, received] : swaps) {
    if (!is_failure(status)) status = ncclSend(sent.data(), sent.size(), ncclUint8, to, communicator_, stream);
    if (!is_failure(status))
      status = ncclRecv(received.data(), received.size(), ncclUint8, from, communicator_, stream);
  }
  const ncclResult_t ended = ncclGroupEnd();  // even after a failure, or the abort would join the group
  finish(is_failure(status) ? status : ended, "collective");
}

void NcclGroup::wait_until(const std::function<bool()>& done) { poll(done, "collective"); }

void NcclGroup::wait_or_abort(const std::function<bool()>& done) noexcept {
  try {
    poll(done, "collective", is_unwinding() ? Patience::brief : Patience::full);
  } catch (const std::exception& error) {
    if (failure_.empty()) failure_ = error.what();
    abort();
  }
}

void NcclGroup::poll(const std::function<bool()>& done, const char* activity, Patience patience) {
  if (communicator_ == nullptr) fail("{}", failure_);
  const double seconds = patience == Patience::brief ? std::min(timeout_seconds_, kGraceSeconds) : timeout_seconds_;
  const bool is_watched = watcher_ != nullptr && patience == Patience::full;
  const WatchedWait wait(is_watched ? watcher_ : nullptr);
  AwakeClock clock;
  while (true) {
    // In this order, since a collective that fails may also end.
    const bool is_done = done();
    require_healthy(state(), activity);
    if (is_done) return;
    const double waited = clock.seconds();
    if (waited > seconds && !is_watched) {
      give_up(
          fmt::format("NCCL's {} did not end within {} s; another rank has failed or stalled, or else raise "
                      "sync.timeout",
                      activity, seconds));
    }
    if (waited > kSpinSeconds) {
      std::this_thread::sleep_for(kNap);
    } else {
      std::this_thread::yield();  // NCCL's proxy thread and the loader may need this core
    }
  }
}

// Until a call has left ncclInProgress, its work may not be in the stream, and no other call is allowed.
void NcclGroup::finish(ncclResult_t status, const char* activity, Patience patience) {
  require_healthy(status, activity);
  poll([this] { return state() != ncclInProgress; }, activity, patience);
}

ncclResult_t NcclGroup::state() const {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t status = ncclCommGetAsyncError(communicator_, &state);
  return status == ncclSuccess ? state : status;
}

void NcclGroup::require_healthy(ncclResult_t status, const char* activity) {
  if (!is_failure(status)) return;
  give_up(fmt::format("NCCL's {} failed: {}; NCCL_DEBUG=WARN shows more", activity, ncclGetErrorString(status)));
}

void NcclGroup::give_up(const std::string& reason) {
  abort();
  failure_ = fmt::format("rank {}: {}", rank_, reason);
  fail("{}", failure_);
}

void NcclGroup::abort() noexcept {
  if (communicator_ != nullptr) ncclCommAbort(std::exchange(communicator_, nullptr));
}

}  // namespace tutti::cuda
