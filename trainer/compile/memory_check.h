#pragma once

#include "trainer/compile/training_plan.h"

namespace tutti {

// What a rank may still take, before it has allocated anything of the plan.
struct MemoryBudget {
  std::size_t device = 0;
  std::size_t host = 0;     // its part of the node's
  std::size_t readers = 0;  // of that, the least in which the loader can decode
};

// A rank's part of what the node's host needs beside TrainingPlan::device_bytes().
struct HostNeeds {
  HostNeeds(const TrainingPlan& plan, const MemoryBudget& budget);

  std::size_t checkpoint;  // the copy that is written while training goes on
  std::size_t loader;      // at least
  std::size_t batches;     // prefetched for a GPU
  std::size_t rest;        // weights on their way to or from a file, the libraries' buffers and page tables

  [[nodiscard]] std::size_t total() const { return checkpoint + loader + batches + rest; }
};

// Of a rank's part of the host's memory, once it has all that the plan needs.
std::size_t spare_host_bytes(const TrainingPlan& plan, const MemoryBudget& budget);

// Under `recompute: auto`, the plan recomputes activations if the run would not fit in the budget otherwise.
TrainingPlan plan_within(ResolvedRun run, const MemoryBudget& budget);

// Rejects a plan that needs more than the budget, with what takes the room and the largest batch that fits.
void check_memory(const TrainingPlan& plan, const MemoryBudget& budget);

}  // namespace tutti
