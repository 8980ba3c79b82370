#pragma once

#include <nccl.h>

#include <exception>
#include <functional>
#include <span>
#include <string>

#include "runtime/comm/communicator.h"
#include "runtime/comm/watched_wait.h"

namespace tutti::cuda {

// This rank's NCCL communicator. A collective whose peer has failed may never end, so no call here blocks in NCCL: each
// polls against a deadline, and then aborts the communicator and throws. From then on every call throws the same.
// Where the host's communicator watches waits, the deadline is left to it, since it can tell which ranks are missing.
class NcclGroup {
 public:
  struct Swap {
    int to = 0;
    std::span<const std::byte> sent;
    int from = 0;
    std::span<std::byte> received;
  };

  // One rank makes it, and all ranks join with it.
  static std::string make_id();

  // Joins on the current GPU.
  NcclGroup(const std::string& id, Communicator& host, double timeout_seconds);
  NcclGroup(const NcclGroup&) = delete;
  NcclGroup& operator=(const NcclGroup&) = delete;
  ~NcclGroup();

  // These return once the collective is in the stream.
  void all_gather(const std::byte* own, std::byte* all, std::size_t bytes, cudaStream_t stream);
  void all_reduce(std::byte* values, std::int64_t count, DType dtype, cudaStream_t stream);
  // In place, on a part of `count` values for each rank.
  void reduce_scatter(std::byte* values, std::int64_t count, DType dtype, cudaStream_t stream);
  void exchange(std::span<const Swap> swaps, cudaStream_t stream);

  void wait_until(const std::function<bool()>& done);

  // For destructors: aborts instead of throwing, and soon if an exception is on its way out.
  void wait_or_abort(const std::function<bool()>& done) noexcept;

 private:
  enum class Patience : std::uint8_t { full, brief };

  void poll(const std::function<bool()>& done, const char* activity, Patience patience = Patience::full);
  void finish(ncclResult_t status, const char* activity, Patience patience = Patience::full);
  [[nodiscard]] ncclResult_t state() const;
  void require_healthy(ncclResult_t status, const char* activity);
  [[noreturn]] void give_up(const std::string& reason);
  void abort() noexcept;
  [[nodiscard]] bool is_unwinding() const { return std::uncaught_exceptions() > exceptions_at_start_; }

  ncclComm_t communicator_ = nullptr;
  int rank_;
  int ranks_;
  WaitWatcher* watcher_;  // may be null
  double timeout_seconds_;
  int exceptions_at_start_ = std::uncaught_exceptions();
  std::string failure_;
};

}  // namespace tutti::cuda
