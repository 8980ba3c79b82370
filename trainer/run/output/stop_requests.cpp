#include "trainer/run/output/stop_requests.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <mutex>

#include "runtime/base/error.h"
#include "runtime/base/interruption.h"

namespace tutti {
namespace {

constexpr std::array<std::pair<int, const char*>, 5> kSignals{{{SIGUSR1, "signal USR1"},
                                                               {SIGTERM, "signal TERM"},
                                                               {SIGINT, "signal INT"},
                                                               {SIGHUP, "signal HUP"},
                                                               {SIGPIPE, "a closed output"}}};
constexpr int kFromProgram = -1;

std::atomic<int> received_signal{0};
static_assert(std::atomic<int>::is_always_lock_free);

void note_signal(int number) { received_signal = number; }

const char* signal_reason() {
  const int number = received_signal;
  if (number == 0) return nullptr;
  if (number == kFromProgram) return "the program";
  return std::ranges::find(kSignals, number, &std::pair<int, const char*>::first)->second;
}

std::mutex start_mutex;
std::optional<Stopwatch> since_start_saw_signal;
const char* start_stopped_by = nullptr;

void interrupt_start() {
  constexpr double kGraceSeconds = 2;
  if (received_signal == 0) return;
  const std::scoped_lock lock(start_mutex);
  if (!since_start_saw_signal) since_start_saw_signal.emplace();
  if (since_start_saw_signal->seconds() < kGraceSeconds) return;
  start_stopped_by = signal_reason();
  fail("stopped before training");
}

// As under nohup.
bool stays_ignored(int number) {
  struct sigaction present {};
  return number == SIGHUP && sigaction(number, nullptr, &present) == 0 && present.sa_handler == SIG_IGN;
}

// Less a margin for a first checkpoint and for leaving.
std::optional<double> seconds_left_in_slurm_job() {
  constexpr double kLargestMargin = 120;
  const char* text = std::getenv("SLURM_JOB_END_TIME");
  const long long end = text == nullptr ? 0 : std::strtoll(text, nullptr, 10);
  if (end <= 0) return std::nullopt;
  const auto left = static_cast<double>(end - std::time(nullptr));
  if (left <= 0) return std::nullopt;  // the job's limit was raised, or this is a stale copy of its environment
  return left - std::clamp(left / 10, 2.0, kLargestMargin);
}

}  // namespace

void catch_stop_signals() {
  for (const auto& [number, name] : kSignals) {
    if (stays_ignored(number)) continue;
    struct sigaction action {};
    action.sa_handler = note_signal;
    action.sa_flags = SA_RESTART | (number == SIGINT ? static_cast<int>(SA_RESETHAND) : 0);
    sigaction(number, &action, nullptr);
  }
}

void set_program_stop(bool wanted) { received_signal = wanted ? kFromProgram : 0; }

bool has_stop_signal() { return received_signal != 0; }

void release_stop_signals() {
  for (const auto& [number, name] : kSignals) {
    if (!stays_ignored(number)) std::signal(number, SIG_DFL);
  }
  if (const int number = received_signal) std::raise(number);
}

InterruptibleStart::InterruptibleStart() { interruption_check = interrupt_start; }

InterruptibleStart::~InterruptibleStart() {
  interruption_check = nullptr;
  since_start_saw_signal.reset();
  start_stopped_by = nullptr;
}

const char* InterruptibleStart::reason() { return start_stopped_by; }

StopRequests::StopRequests(std::optional<double> time_limit)
    : time_limit_(time_limit), slurm_limit_(seconds_left_in_slurm_job()) {}

const char* StopRequests::reason(double checkpoint_seconds) {
  if (const char* signal = signal_reason()) return signal;
  longest_period_ = std::max(longest_period_, since_asked_.lap());
  const double needed = since_start_.seconds() + 2 * (longest_period_ + checkpoint_seconds);
  if (time_limit_ && needed >= *time_limit_) return "train.time_limit";
  return slurm_limit_ && needed >= *slurm_limit_ ? "the Slurm job's time limit" : nullptr;
}

}  // namespace tutti
