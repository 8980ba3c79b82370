#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "runtime/base/dtype.h"
#include "runtime/base/range.h"

namespace tutti {

// Where a rank stands in the job and on its node.
struct RankPlace {
  int rank = 0;
  int ranks = 1;
  int local_rank = 0;
  int local_ranks = 1;
  int node = 0;
  int nodes = 1;
};

class Transport;

// The ranks of a job, on the host. All ranks must make the same calls in the same order, and sum, minimum and barrier
// also order their accesses to shared memory.
class Communicator {
 public:
  virtual ~Communicator() = default;

  [[nodiscard]] virtual RankPlace place() const = 0;

  virtual void sum(void* values, std::int64_t count, DType dtype) = 0;
  virtual std::int64_t minimum(std::int64_t value) = 0;
  virtual void barrier() = 0;

  std::int64_t maximum(std::int64_t value) { return -minimum(-value); }
  // Whether it holds on any rank, or on all.
  bool any(bool holds) { return minimum(holds ? 0 : 1) == 0; }
  bool all(bool holds) { return !any(!holds); }

  // `all` holds `bytes` for each rank in turn. This rank's are there already, and the others' are filled in.
  virtual void gather(std::byte* all, std::size_t bytes) = 0;

  // The same for parts of any size: the bytes `own` of `all` are there already. A rank that gives null takes no part.
  virtual void gather_parts(std::byte* all, Range own) = 0;

  virtual std::string broadcast(std::string text, int root) = 0;

  // The texts of this node's ranks, by local rank.
  virtual std::vector<std::string> gather_on_node(const std::string& text) = 0;

  // Zeroed memory that this node's ranks share for as long as the communicator lives, aligned to a page. Null on all
  // of them if there is no room, as in many containers.
  virtual std::byte* share_on_node(std::size_t bytes) = 0;

  // For a step's large messages. Null if there is nothing better than sum() and gather().
  virtual Transport* transport() { return nullptr; }
};

// The texts of all ranks, by rank.
std::vector<std::string> gather_texts(Communicator& communicator, const std::string& text);

// A failure that all ranks know of and leave on together, so that only one needs to report it.
class JobError : public std::runtime_error {
 public:
  JobError(const std::string& message, bool bad_input) : std::runtime_error(message), bad_input_(bad_input) {}
  [[nodiscard]] bool bad_input() const { return bad_input_; }

 private:
  bool bad_input_;
};

// If any rank brings an error, throws that of the lowest such rank as a JobError on all.
void agree_on_failure(Communicator& communicator, const std::exception_ptr& error);

// Runs `work`, which must not communicate, and then fails on all ranks if it failed on any.
void together(Communicator& communicator, const std::function<void()>& work);

// Like together(), for work that only rank 0 does.
void on_first_rank(Communicator& communicator, const std::function<void()>& work);

}  // namespace tutti
