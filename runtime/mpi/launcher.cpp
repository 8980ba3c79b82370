#include "runtime/mpi/launcher.h"

#include <fmt/core.h>

#include <chrono>
#include <cstdlib>
#include <thread>

namespace tutti {
namespace {

constexpr unsigned kMostSimulatedNodes = 1U << 20U;

std::optional<int> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return std::nullopt;
  return static_cast<int>(std::strtol(text, nullptr, 10));
}

}  // namespace

std::optional<int> rank_from_launcher() {
  for (const char* variable : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}) {
    if (const std::optional<int> rank = number_in(variable)) return rank;
  }
  return std::nullopt;
}

int tasks_from_srun() {
  // What mpirun or the shell of `srun --pty` starts only inherits the step's variables.
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS", "SLURM_PTY_PORT"}) {
    if (number_in(variable)) return 0;
  }
  return number_in("SLURM_STEP_NUM_TASKS").value_or(0);
}

int simulated_node(int rank) {
  const char* text = std::getenv("TUTTI_NODES");
  int node = 0;
  for (char* end = nullptr; text != nullptr && rank-- >= 0; text = *end == ',' ? end + 1 : end) {
    node = static_cast<int>(std::strtoul(text, &end, 10) % kMostSimulatedNodes);
  }
  return node;
}

void refuse_lone_srun_task() {
  constexpr int kBadInput = 2;
  if (number_in("SLURM_PROCID").value_or(0) == 0) {
    fmt::print(stderr,
               "tutti: error: srun started {} tasks that MPI cannot join into one job, so each would work alone as "
               "rank 0. Use `srun --mpi=pmix`, or launch/tutti-mpirun where `srun --mpi=list` has no pmix. If the "
               "tasks are meant to be separate runs, start each with `env -u SLURM_STEP_NUM_TASKS tutti`\n",
               tasks_from_srun());
  } else {
    std::this_thread::sleep_for(std::chrono::seconds(1));  // srun may kill all tasks when the first one exits
  }
  std::exit(kBadInput);
}

}  // namespace tutti
