#pragma once

#include <csignal>
#include <map>
#include <string>
#include <vector>

#include "runtime/base/stopwatch.h"

// What Linux tells of this process and its host. Whatever a sandbox hides reads as 0.
namespace tutti {

// What the operating system saw of a rank while it trained, in seconds a second.
struct CpuUse {
  double process = 0;
  double helpers = 0;  // the part of that on threads that run no kernels, such as the loader's
  double queued = 0;   // a kernel thread was ready, but had no CPU; the most of any
  double absent = 0;   // the main thread was neither running, nor ready, nor waiting for a batch
  double busy = 0;     // of any process, summed over the rank's CPUs
  double stolen = 0;   // by a hypervisor, of the rank's average CPU
  int stops = 0;       // by a signal
};

struct Process {
  int pid = 0;
  std::string name;
  int cpu = 0;  // where it ran last
  double cores = 0;
};

// From "0-3,8".
std::vector<int> parse_cpus(const std::string& list);

// One of `cpus` for each physical core.
std::vector<int> one_for_each_core(const std::vector<int>& cpus);

// Those of the launcher that bound this rank to `own`, or of the shell.
std::vector<int> launchers_cpus(const std::vector<int>& own);

// What Slurm gave the job on this node, of which a step may have only a part.
int slurm_cores();

// For all threads, and so for those that they start.
void bind_process(const std::vector<int>& cpus);

// A field of /proc/self/status, such as "VmSwap:".
double status_bytes(std::string_view name);

// From its construction to read().
class CpuWatch {
 public:
  // `threads` run the kernels, and the caller is the first of them.
  CpuWatch(std::vector<int> cpus, int threads);

  // The main thread had cause to sleep for `excused_seconds`.
  [[nodiscard]] CpuUse read(double excused_seconds) const;

 private:
  struct ThreadTimes {
    double running = 0;
    double queued = 0;
  };
  struct Counters {
    std::vector<ThreadTimes> threads;
    double process = 0;
    double busy = 0;
    double stolen = 0;
    int stops = 0;
  };

  [[nodiscard]] Counters count() const;

  std::vector<int> cpus_;
  std::vector<int> thread_ids_;
  Counters start_;
  Stopwatch watch_;
};

// While it lives, a CpuWatch also counts how often the process is stopped and continued.
class StopCounter {
 public:
  StopCounter();
  ~StopCounter();
  StopCounter(const StopCounter&) = delete;
  StopCounter& operator=(const StopCounter&) = delete;

 private:
  struct sigaction earlier_ {};
};

// Of all the host's processes, from its construction to busiest().
class ProcessWatch {
 public:
  ProcessWatch();

  // The busiest first.
  [[nodiscard]] std::vector<Process> busiest() const;

 private:
  std::map<int, double> start_;  // CPU seconds by pid
  Stopwatch watch_;
};

}  // namespace tutti
