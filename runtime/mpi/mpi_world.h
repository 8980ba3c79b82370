#pragma once

#include <memory>

#include "runtime/comm/communicator.h"

namespace tutti {

// Whether mpirun, srun or the like started this process.
bool started_by_launcher();

// Joins the launcher's job, once in a process. Destroying the result waits for all ranks. A wait that passes the
// collective timeout ends the job with status 1, and an srun that did not set up MPI ends it with status 2.
std::unique_ptr<Communicator> join_mpi_world();

bool mpi_has_started();

// The same ranks, any number of times: this starts MPI if nothing has, and leaves it running.
std::unique_ptr<Communicator> visit_mpi_world();

std::string mpi_version();

// Ends all ranks at once, for a failure that the others do not know of.
[[noreturn]] void abort_mpi_world(int status);

}  // namespace tutti
