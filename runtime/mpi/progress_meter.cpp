#include "runtime/mpi/progress_meter.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>

namespace tutti {
namespace {

// From one tick to the next. Far more than log lines and heartbeats add up to.
constexpr std::int64_t kLeastBytes = std::int64_t{64} << 10;

// By all threads of this process, or 0 where the kernel keeps no count. No stream, since that would allocate.
std::int64_t bytes_moved() {
  std::array<char, 512> text{};
  const int file = open("/proc/self/io", O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  const bool was_read = read(file, text.data(), text.size() - 1) > 0;
  close(file);
  if (!was_read) return 0;

  std::int64_t bytes = 0;
  // Only the last one sees reads through a mapping.
  for (const char* label : {"rchar:", "wchar:", "read_bytes:"}) {
    if (const char* line = std::strstr(text.data(), label))
      bytes += std::strtoll(line + std::strlen(label), nullptr, 10);
  }
  return bytes;
}

}  // namespace

double ProgressMeter::idle_seconds(RankActivity activity, double now) {
  const std::int64_t bytes = bytes_moved();
  if (activity != activity_ || bytes - bytes_ >= kLeastBytes) progressed_ = now;
  activity_ = activity;
  bytes_ = bytes;
  return now - progressed_;
}

}  // namespace tutti
