#pragma once

#include <cstring>

#include "runtime/base/range.h"
#include "runtime/comm/communicator.h"

namespace tutti {

// Shared memory is freed only with the job, so this hands that of one run on to the next.
class ReusingCommunicator : public Communicator {
 public:
  explicit ReusingCommunicator(Communicator& job) : job_(job) {}

  // Once no run is left.
  void release_all() {
    for (Block& block : blocks_) block.is_free = true;
  }

  std::byte* share_on_node(std::size_t bytes) override {
    Block* best = nullptr;
    for (Block& block : blocks_) {
      if (block.is_free && block.bytes >= bytes && (best == nullptr || block.bytes < best->bytes)) best = &block;
    }
    if (best == nullptr) {
      std::byte* memory = job_.share_on_node(bytes);
      if (memory != nullptr) blocks_.push_back({memory, bytes, false});
      return memory;
    }
    best->is_free = false;
    const Range part = share_of(static_cast<std::int64_t>(bytes), place().local_rank, place().local_ranks);
    job_.gather_on_node("");  // the node's ranks meet, and no others need to
    std::memset(best->memory + part.begin, 0, static_cast<std::size_t>(part.size()));
    job_.gather_on_node("");
    return best->memory;
  }

  [[nodiscard]] RankPlace place() const override { return job_.place(); }
  void sum(void* values, std::int64_t count, DType dtype) override { job_.sum(values, count, dtype); }
  std::int64_t minimum(std::int64_t value) override { return job_.minimum(value); }
  void barrier() override { job_.barrier(); }
  void gather(std::byte* all, std::size_t bytes) override { job_.gather(all, bytes); }
  void gather_parts(std::byte* all, Range own) override { job_.gather_parts(all, own); }
  std::string broadcast(std::string text, int root) override { return job_.broadcast(std::move(text), root); }
  std::vector<std::string> gather_on_node(const std::string& text) override { return job_.gather_on_node(text); }
  Transport* transport() override { return job_.transport(); }

 private:
  struct Block {
    std::byte* memory;
    std::size_t bytes;
    bool is_free;
  };

  Communicator& job_;
  std::vector<Block> blocks_;
};

}  // namespace tutti
