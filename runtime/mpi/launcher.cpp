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

// What mpirun starts inside a Slurm step inherits that step's variables, so these come first.
std::optional<int> copies_from_mpirun() {
  if (const std::optional<int> copies = number_in("OMPI_COMM_WORLD_SIZE")) return copies;
  return number_in("MPI_LOCALNRANKS") ? std::optional(number_in("PMI_SIZE").value_or(0)) : std::nullopt;
}

}  // namespace

std::optional<int> rank_from_launcher() {
  // Slurm 22.05's cray_shasta plugin sets only the last of these.
  for (const char* variable : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID"}) {
    if (const std::optional<int> rank = number_in(variable)) return rank;
  }
  return std::nullopt;
}

int copies_from_launcher() {
  // What the shell of `srun --pty` starts is none of the step's tasks.
  return copies_from_mpirun().value_or(number_in("SLURM_PTY_PORT") ? 0 : number_in("SLURM_STEP_NUM_TASKS").value_or(0));
}

int simulated_node(int rank) {
  const char* text = std::getenv("TUTTI_NODES");
  int node = 0;
  for (char* end = nullptr; text != nullptr && rank-- >= 0; text = *end == ',' ? end + 1 : end) {
    node = static_cast<int>(std::strtoul(text, &end, 10) % kMostSimulatedNodes);
  }
  return node;
}

std::string why_not_joined() {
  const bool by_mpirun = copies_from_mpirun().has_value();
  return fmt::format("{} started {} tasks that MPI cannot join into one job, so each would work alone as rank 0. {}",
                     by_mpirun ? "mpirun" : "srun", copies_from_launcher(),
                     by_mpirun ? "Use the mpirun of the MPI that Tutti was built with, which `tutti devices` names"
                               : "Give srun --mpi=pmix for Open MPI, or --mpi=pmi2 for MPICH. If `srun --mpi=list` "
                                 "lacks it, use mpirun in the job. If the tasks are meant to be separate runs, start "
                                 "each with `env -u SLURM_STEP_NUM_TASKS`");
}

void refuse_lone_copy() {
  constexpr int kBadInput = 2;
  if (rank_from_launcher().value_or(number_in("SLURM_PROCID").value_or(0)) == 0) {
    fmt::print(stderr, "tutti: error: {}\n", why_not_joined());
  } else {
    std::this_thread::sleep_for(std::chrono::seconds(1));  // the launcher may kill all copies when the first one exits
  }
  std::exit(kBadInput);
}

}  // namespace tutti
