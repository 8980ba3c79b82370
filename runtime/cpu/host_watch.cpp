#include "runtime/cpu/host_watch.h"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>

#include "runtime/cpu/threads.h"

namespace tutti {
namespace {

std::atomic<int> stop_count{0};

double tick_seconds() { return 1 / static_cast<double>(sysconf(_SC_CLK_TCK)); }

std::string text_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

int leading_number(const char* text) { return static_cast<int>(std::strtol(text, nullptr, 10)); }

std::vector<int> numbered_entries(const char* folder) {
  std::vector<int> numbers;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (const int number = leading_number(entry->path().filename().c_str())) numbers.push_back(number);
  }
  return numbers;
}

struct ProcessStatus {
  std::string name;
  int parent = 0;
  int cpu = 0;
  double cpu_seconds = 0;
};

std::optional<ProcessStatus> status_of(int pid) {
  const std::string text = text_of(fmt::format("/proc/{}/stat", pid));
  const std::size_t open = text.find('(');
  const std::size_t close = text.rfind(')');
  if (open == std::string::npos || close == std::string::npos) return std::nullopt;
  std::istringstream rest(text.substr(close + 1));
  std::string state;
  rest >> state;
  std::array<double, 40> field{};  // numbered as in proc(5)
  for (std::size_t i = 4; i < field.size(); ++i) rest >> field.at(i);
  return ProcessStatus{text.substr(open + 1, close - open - 1), static_cast<int>(field[4]), static_cast<int>(field[39]),
                       (field[14] + field[15]) * tick_seconds()};
}

std::vector<int> siblings_of(int cpu) {
  const std::vector<int> siblings =
      parse_cpus(text_of(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)));
  return siblings.empty() ? std::vector{cpu} : siblings;
}

// A launcher makes what it starts the leader of a process group, so a wrapper around the rank does not hide it.
int launcher_pid() {
  const std::optional<ProcessStatus> leader = status_of(getpgrp());
  return leader && std::getenv("PMIX_RANK") != nullptr ? leader->parent : getppid();
}

}  // namespace

std::vector<int> parse_cpus(const std::string& list) {
  std::vector<int> cpus;
  std::istringstream ranges(list);
  for (std::string range; std::getline(ranges, range, ',');) {
    const int last = leading_number(range.c_str() + (range.find('-') + 1));
    for (int cpu = leading_number(range.c_str()); cpu <= last; ++cpu) cpus.push_back(cpu);
  }
  return cpus;
}

std::vector<int> one_for_each_core(const std::vector<int>& cpus) {
  std::set<int> seen;
  std::vector<int> firsts;
  for (const int cpu : cpus) {
    if (seen.insert(siblings_of(cpu).front()).second) firsts.push_back(cpu);
  }
  return firsts;
}

std::vector<int> launchers_cpus(const std::vector<int>& own) {
  const int pid = launcher_pid();
  const std::optional<ProcessStatus> status = status_of(pid);
  cpu_set_t mask;
  // Slurm's daemon may run on cores that are not the job's.
  if (!status || status->name == "slurmstepd" || sched_getaffinity(pid, sizeof mask, &mask) != 0) return own;
  std::set<int> cpus(own.begin(), own.end());
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) cpus.insert(cpu);
  }
  return {cpus.begin(), cpus.end()};
}

int slurm_cores() {
  // As "16(x2)", or "16,8" for nodes that differ.
  const char* cpus = std::getenv("SLURM_JOB_CPUS_PER_NODE");
  if (cpus == nullptr || std::string_view(cpus).find(',') != std::string_view::npos) return 0;
  return leading_number(cpus) / static_cast<int>(siblings_of(0).size());
}

void bind_process(const std::vector<int>& cpus) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int cpu : cpus) CPU_SET(cpu, &mask);
  for (const int thread : numbered_entries("/proc/self/task")) sched_setaffinity(thread, sizeof mask, &mask);
}

double status_bytes(std::string_view name) {
  const std::string text = text_of("/proc/self/status");
  const std::size_t at = text.find(name);
  return at == std::string::npos ? 0 : 1024 * std::strtod(text.c_str() + at + name.size(), nullptr);
}

CpuWatch::CpuWatch(std::vector<int> cpus, int threads) : cpus_(std::move(cpus)), thread_ids_(threads) {
  cpu::parallel_ranges(threads, 1, [&](Range /*range*/, int part) { thread_ids_[part] = gettid(); });
  start_ = count();
  watch_.lap();
}

CpuWatch::Counters CpuWatch::count() const {
  Counters counters;
  counters.stops = stop_count;
  for (const int thread : thread_ids_) {
    ThreadTimes nanoseconds;
    std::ifstream(fmt::format("/proc/self/task/{}/schedstat", thread)) >> nanoseconds.running >> nanoseconds.queued;
    counters.threads.push_back({nanoseconds.running / 1e9, nanoseconds.queued / 1e9});
  }
  counters.process = static_cast<double>(std::clock()) / CLOCKS_PER_SEC;

  std::ifstream lines("/proc/stat");
  for (std::string line; std::getline(lines, line) && line.starts_with("cpu");) {
    if (line[3] == ' ' || !std::ranges::binary_search(cpus_, leading_number(&line[3]))) continue;
    std::istringstream words(line.substr(line.find(' ')));
    std::array<double, 8> ticks{};  // user, nice, system, idle, iowait, irq, softirq, steal
    for (double& each : ticks) words >> each;
    counters.busy += (ticks[0] + ticks[1] + ticks[2]) * tick_seconds();  // interrupts are the job's own traffic
    counters.stolen += ticks[7] * tick_seconds();
  }
  return counters;
}

CpuUse CpuWatch::read(double excused_seconds) const {
  const double seconds = watch_.seconds();
  const Counters now = count();
  CpuUse use{
      .process = (now.process - start_.process) / seconds,
      .busy = (now.busy - start_.busy) / seconds,
      .stolen = (now.stolen - start_.stolen) / seconds / static_cast<double>(std::max<std::size_t>(cpus_.size(), 1)),
      .stops = now.stops - start_.stops};
  if (now.threads[0].running == 0) {
    // This kernel keeps no such counts. But the threads spin while they wait, so they lack only what they cannot get.
    use.queued = std::max(0.0, 1 - excused_seconds / seconds - use.process / static_cast<double>(now.threads.size()));
    return use;
  }
  use.helpers = use.process;
  for (std::size_t thread = 0; thread < now.threads.size(); ++thread) {
    const double running = (now.threads[thread].running - start_.threads[thread].running) / seconds;
    const double queued = (now.threads[thread].queued - start_.threads[thread].queued) / seconds;
    use.helpers = std::max(0.0, use.helpers - running);
    use.queued = std::max(use.queued, queued);
    if (thread == 0) use.absent = std::max(0.0, 1 - running - queued - use.stolen - excused_seconds / seconds);
  }
  return use;
}

StopCounter::StopCounter() {
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { ++stop_count; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGCONT, &action, &earlier_);
}

StopCounter::~StopCounter() { sigaction(SIGCONT, &earlier_, nullptr); }

ProcessWatch::ProcessWatch() {
  for (const int pid : numbered_entries("/proc")) {
    if (const auto status = status_of(pid)) start_[pid] = status->cpu_seconds;
  }
}

std::vector<Process> ProcessWatch::busiest() const {
  constexpr double kLeastCores = 0.1;
  const double seconds = watch_.seconds();
  std::vector<Process> busy;
  for (const int pid : numbered_entries("/proc")) {
    const auto status = status_of(pid);
    if (!status) continue;
    const double cores = (status->cpu_seconds - (start_.contains(pid) ? start_.at(pid) : 0)) / seconds;
    if (cores >= kLeastCores) busy.push_back({pid, status->name, status->cpu, cores});
  }
  std::ranges::sort(busy, std::greater(), &Process::cores);
  return busy;
}

}  // namespace tutti
