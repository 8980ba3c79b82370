#include "runtime/mpi/borrowed_world.h"

#include <mpi.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "runtime/base/error.h"
#include "runtime/comm/solo_communicator.h"
#include "runtime/mpi/launcher.h"
#include "runtime/mpi/mpi_world.h"

namespace tutti {
namespace {

bool mpi_has_ended() {
  int ended = 0;
  MPI_Finalized(&ended);
  return ended != 0;
}

// A rank that fails alone would wait in MPI_Finalize for the others. Without it, the launcher ends them.
void end_mpi(int status, void* /*unused*/) {
  if (status == 0 && !mpi_has_ended()) MPI_Finalize();
}

// Open MPI sets handlers of its own as it starts.
std::unique_ptr<Communicator> start_mpi() {
  std::array<struct sigaction, SIGSYS + 1> handlers{};
  for (int number = 1; number <= SIGSYS; ++number) sigaction(number, nullptr, &handlers.at(number));
  std::unique_ptr<Communicator> world = visit_mpi_world();
  for (int number = 1; number <= SIGSYS; ++number) sigaction(number, &handlers.at(number), nullptr);
  on_exit(end_mpi, nullptr);
  return world;
}

}  // namespace

// Tutti checks no return codes, and the program may have asked for them.
class BorrowedWorld::FatalErrors {
 public:
  FatalErrors() {
    MPI_Comm_get_errhandler(MPI_COMM_WORLD, &found_);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
  }
  ~FatalErrors() {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, found_);
    MPI_Errhandler_free(&found_);
  }
  FatalErrors(const FatalErrors&) = delete;
  FatalErrors& operator=(const FatalErrors&) = delete;

 private:
  MPI_Errhandler found_ = MPI_ERRHANDLER_NULL;
};

BorrowedWorld::BorrowedWorld() {
  if (mpi_has_ended()) reject("MPI cannot be used after MPI_Finalize. Call that after the last training");
  if (mpi_has_started()) {
    int level = 0;
    int is_main = 0;
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&is_main);
    if (is_main == 0 && level < MPI_THREAD_SERIALIZED) {
      reject("MPI serves only the thread that started it. Train on that one, or ask for MPI_THREAD_MULTIPLE");
    }
    fatal_errors_ = std::make_unique<FatalErrors>();
    communicator_ = visit_mpi_world();
  } else {
    communicator_ = rank_from_launcher() ? start_mpi() : std::make_unique<SoloCommunicator>();
  }
  if (communicator_->place().ranks == 1 && copies_from_launcher() > 1) reject("{}", why_not_joined());
}

BorrowedWorld::~BorrowedWorld() = default;

}  // namespace tutti
