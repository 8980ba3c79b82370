#pragma once

#include <atomic>

namespace tutti {

// Throws if the process should give up what it is doing. Any thread may call it.
inline std::atomic<void (*)()> interruption_check{nullptr};

// For each round of a loop that may take minutes, and whose work can be dropped.
inline void allow_interruption() {
  if (void (*check)() = interruption_check.load(std::memory_order_relaxed)) check();
}

}  // namespace tutti
