#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace tutti {

using Pause = std::chrono::milliseconds;

// Rare enough to cost a busy core nothing, and often enough for an AwakeClock.
inline constexpr Pause kTick{250};

// A thread that calls `tick` again and again, and sleeps for the Pause that it returns. Destroying it ends the sleep.
template <class Tick>
std::jthread start_ticker(Tick tick) {
  return std::jthread([tick](const std::stop_token& stop) mutable {
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    while (!stop.stop_requested()) stopped.wait_for(lock, stop, tick(), [] { return false; });
  });
}

}  // namespace tutti
