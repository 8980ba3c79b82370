#pragma once

#include "runtime/comm/recursive_exchange.h"
#include "runtime/cuda/memory.h"
#include "runtime/device/kernel_table.h"

namespace tutti::cuda {

// Prepares the kernels of the ops that communicate, for queues that have NCCL. It outlives them.
class NcclCollectives {
 public:
  NcclCollectives(Queues& queues, Memory& memory, RankPlace place) : queues_(queues), memory_(memory), place_(place) {}

  // For an ops::AllGather or an ops::InPlaceCollective.
  KernelPointer prepare(const NodeTypes& types);

 private:
  KernelPointer sum_as_bf16(std::int64_t count, bool scatters);
  void play_round(const RecursiveExchange::Round& round, float* x, std::int64_t count);

  Queues& queues_;
  Memory& memory_;
  RankPlace place_;

  // What is sent and what is received as bf16. All kernels share it, since they run in turn, so it grows to the
  // largest.
  DeviceMemory wires_;
  std::size_t wire_bytes_ = 0;
};

}  // namespace tutti::cuda
