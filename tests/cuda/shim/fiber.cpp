#include "tests/cuda/shim/fiber.h"

#include <sys/mman.h>

#include <cstring>
#include <new>

#ifdef TUTTI_SANITIZE
#include <sanitizer/asan_interface.h>
#endif

#ifdef __x86_64__
// Saves the callee's registers on one stack, and takes them from another.
extern "C" void tutti_switch_stack(void** from, void* to);
asm(R"(
  .pushsection .text
  .globl tutti_switch_stack
  .hidden tutti_switch_stack
  .type tutti_switch_stack, @function
tutti_switch_stack:
  .irp name, rbp, rbx, r12, r13, r14, r15
  push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  pop %\name
  .endr
  ret
  .popsection
)");
#endif

namespace tutti::shim {
namespace {

constexpr std::size_t kGuardBytes = std::size_t{64} << 10U;  // a whole page on any host
constexpr std::size_t kStackBytes = std::size_t{256} << 10U;

Fiber* resumed = nullptr;

#ifdef TUTTI_SANITIZE
constexpr auto begin_switch = __sanitizer_start_switch_fiber;
constexpr auto end_switch = __sanitizer_finish_switch_fiber;
void forget_frames(std::byte* stack) { __asan_unpoison_memory_region(stack, kStackBytes); }
#else
void begin_switch(void** /*frames*/, const void* /*stack*/, std::size_t /*bytes*/) {}
void end_switch(void* /*frames*/, const void** /*stack*/, std::size_t* /*bytes*/) {}
void forget_frames(std::byte* /*stack*/) {}
#endif

std::byte* map_stack() {
  void* start = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();  // NOLINT(performance-no-int-to-ptr)
  mprotect(start, kGuardBytes, PROT_NONE);
  return static_cast<std::byte*>(start) + kGuardBytes;
}

}  // namespace

Fiber::Fiber(void (*body)()) : body_(body), stack_(map_stack()) {
#ifdef __x86_64__
  // Six registers, then start() as the return address, then a null one for start() itself. The gap above them differs
  // between fibers, or all their busiest lines would share a few sets of the cache.
  static std::size_t made = 0;
  constexpr std::size_t kWord = sizeof(void*);
  std::byte* frame = stack_ + kStackBytes - made++ % 256 * 192 - 8 * kWord;
  void (*entry)() = start;
  std::memcpy(frame + 6 * kWord, static_cast<const void*>(&entry), kWord);
  own_ = frame;
#else
  getcontext(&own_);
  own_.uc_stack.ss_sp = stack_;
  own_.uc_stack.ss_size = kStackBytes;
  makecontext(&own_, start, 0);
#endif
}

Fiber::~Fiber() {
  forget_frames(stack_);
  munmap(stack_ - kGuardBytes, kGuardBytes + kStackBytes);
}

void Fiber::switch_context(Context& from, Context& to) {
#ifdef __x86_64__
  tutti_switch_stack(&from, to);
#else
  swapcontext(&from, &to);
#endif
}

void Fiber::start() {
  end_switch(nullptr, &resumed->caller_stack_, &resumed->caller_stack_bytes_);
  resumed->body_();
}

void Fiber::resume() {
  resumed = this;
  void* frames = nullptr;
  begin_switch(&frames, stack_, kStackBytes);
  switch_context(caller_, own_);
  end_switch(frames, nullptr, nullptr);
}

void Fiber::suspend() {
  void* frames = nullptr;
  begin_switch(&frames, caller_stack_, caller_stack_bytes_);
  switch_context(own_, caller_);
  end_switch(frames, &caller_stack_, &caller_stack_bytes_);
}

}  // namespace tutti::shim
