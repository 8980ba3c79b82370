#pragma once

#include <cfenv>

namespace tutti::cpu {

// For work on a thread of another program. While this lives, the thread has the default floating-point mode. Then it
// and its OpenMP team get back all that start_threads() has changed.
class BorrowedThreads {
 public:
  BorrowedThreads();
  ~BorrowedThreads();
  BorrowedThreads(const BorrowedThreads&) = delete;
  BorrowedThreads& operator=(const BorrowedThreads&) = delete;

  // Around a call back into the program, on any thread. The call has the program's floating-point mode, and cannot
  // change Tutti's, or the team size that kernels were prepared for.
  class OwnersTurn {
   public:
    explicit OwnersTurn(const BorrowedThreads& threads);
    ~OwnersTurn();
    OwnersTurn(const OwnersTurn&) = delete;
    OwnersTurn& operator=(const OwnersTurn&) = delete;

   private:
    std::fenv_t mode_{};
    int count_;
  };

 private:
  std::fenv_t mode_{};
  int count_;
  int dynamic_;
};

}  // namespace tutti::cpu
