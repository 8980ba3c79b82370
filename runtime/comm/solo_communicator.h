#pragma once

#include "runtime/comm/communicator.h"

namespace tutti {

// A job of one rank, which needs no MPI.
class SoloCommunicator : public Communicator {
 public:
  [[nodiscard]] RankPlace place() const override { return {}; }
  void sum(void* /*values*/, std::int64_t /*count*/, DType /*dtype*/) override {}
  std::int64_t minimum(std::int64_t value) override { return value; }
  void barrier() override {}
  void gather(std::byte* /*all*/, std::size_t /*bytes*/) override {}
  void gather_parts(std::byte* /*all*/, Range /*own*/) override {}
  std::string broadcast(std::string text, int /*root*/) override { return text; }
  std::vector<std::string> gather_on_node(const std::string& text) override { return {text}; }
  std::byte* share_on_node(std::size_t /*bytes*/) override { return nullptr; }
};

}  // namespace tutti
