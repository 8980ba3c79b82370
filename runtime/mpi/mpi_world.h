#pragma once

#include <memory>

#include "runtime/device/communicator.h"

namespace tutti {

// Whether mpirun, srun or the like started this process.
bool started_by_launcher();

// Joins the launcher's job, once in a process. Destroying the result waits for all ranks.
std::unique_ptr<Communicator> join_mpi_world();

std::string mpi_version();

// Ends all ranks at once, for a failure that the others do not know of.
[[noreturn]] void abort_mpi_world(int status);

}  // namespace tutti
