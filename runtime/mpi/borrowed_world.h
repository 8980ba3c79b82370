#pragma once

#include <memory>

#include "runtime/comm/communicator.h"

namespace tutti {

// The ranks of a program that is not Tutti's own, for as long as this lives: all of MPI_COMM_WORLD if the program has
// started MPI or a launcher has started the program, else this process alone. Collective.
//
// MPI is ended by whoever started it; if that was this class, when the process exits with status 0.
class BorrowedWorld {
 public:
  BorrowedWorld();
  ~BorrowedWorld();
  BorrowedWorld(const BorrowedWorld&) = delete;
  BorrowedWorld& operator=(const BorrowedWorld&) = delete;

  Communicator& communicator() { return *communicator_; }

 private:
  class FatalErrors;

  std::unique_ptr<FatalErrors> fatal_errors_;
  std::unique_ptr<Communicator> communicator_;
};

}  // namespace tutti
