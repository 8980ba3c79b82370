#pragma once

#include <mpi.h>

namespace tutti {

// The ranks of `parent` that give the same colour, ordered by key and then as there. Making and destroying it
// are collective.
class OwnedComm {
 public:
  OwnedComm(MPI_Comm parent, int colour, int key = 0) {
    MPI_Comm_split(parent, colour, key, &comm_);
    MPI_Comm_rank(comm_, &rank_);
    MPI_Comm_size(comm_, &size_);
  }
  ~OwnedComm() { MPI_Comm_free(&comm_); }
  OwnedComm(const OwnedComm&) = delete;
  OwnedComm& operator=(const OwnedComm&) = delete;

  [[nodiscard]] MPI_Comm get() const { return comm_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

 private:
  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace tutti
