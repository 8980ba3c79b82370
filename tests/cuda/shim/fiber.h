#pragma once

#include <ucontext.h>

#include <cstddef>

namespace tutti::shim {

// A stack of its own for a function that never returns.
class Fiber {
 public:
  explicit Fiber(void (*body)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  // Runs the body until it calls suspend().
  void resume();
  void suspend();

 private:
#ifdef __x86_64__
  using Context = void*;  // swapcontext makes a system call, which would be most of a test's time
#else
  using Context = ucontext_t;
#endif

  static void start();
  static void switch_context(Context& from, Context& to);

  void (*body_)();
  std::byte* stack_;
  Context own_{}, caller_{};
  const void* caller_stack_ = nullptr;  // for AddressSanitizer
  std::size_t caller_stack_bytes_ = 0;
};

}  // namespace tutti::shim
