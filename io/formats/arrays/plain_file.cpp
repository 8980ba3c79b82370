#include "io/formats/arrays/plain_file.h"

#include <fcntl.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

// Without the device, which each node numbers in its own way.
std::uint64_t stamp_in(const struct stat& file) {
  const std::array<std::int64_t, 4> facts{static_cast<std::int64_t>(file.st_ino), file.st_size, file.st_mtim.tv_sec,
                                          file.st_mtim.tv_nsec};
  return stable_hash({reinterpret_cast<const char*>(facts.data()), sizeof facts});
}

}  // namespace

// Opening a pipe would otherwise wait for its writer.
PlainFile::PlainFile(const char* path) : descriptor_(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}

PlainFile::~PlainFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

struct stat PlainFile::status() const {
  struct stat file {};
  if (fstat(descriptor_, &file) != 0) throw Unreadable(last_system_error());
  if (!S_ISREG(file.st_mode)) throw Unreadable("it is not a regular file");
  return file;
}

void PlainFile::read(std::int64_t offset, std::span<std::byte> destination) const {
  for (std::int64_t done = 0; done < std::ssize(destination);) {
    const ssize_t got = pread(descriptor_, &destination[done], destination.size() - done, offset + done);
    if (got == 0) throw Unreadable("the file ends too early");
    if (got < 0 && errno != EINTR) throw Unreadable(last_system_error());
    done += std::max<ssize_t>(got, 0);
  }
}

// No copy can be given its original's ctime.
std::uint64_t identity_of(const char* path, std::span<const std::byte> place) {
  struct stat file {};
  if (stat(path, &file) != 0) return 0;
  return stable_hash(fmt::format("{} {} {} {}", stamp_in(file), file.st_ctim.tv_sec, file.st_ctim.tv_nsec,
                                 std::string_view(reinterpret_cast<const char*>(place.data()), place.size())));
}

bool is_on_fuse(const std::string& path) {
  constexpr int kFuseType = 0x65735546;
  struct statfs system {};
  return statfs(path.c_str(), &system) == 0 && system.f_type == kFuseType;
}

std::uint64_t stamp_of(const std::string& path) {
  struct stat file {};
  return stat(path.c_str(), &file) == 0 || errno == ENOENT ? stamp_in(file) : 0;
}

void require_stamp(const std::string& path, std::uint64_t stamp) {
  const auto holds = [&] {
    const std::uint64_t now = stamp_of(path);
    return now == stamp || now == 0;
  };
  if (stamp == 0 || holds()) return;
  // The stamp may be another node's, and newer than what NFS has cached here. Opening makes it ask the server.
  if (const PlainFile opened(path.c_str()); opened && holds()) return;
  reject(
      "the data file '{}' was changed, replaced or removed while it was being read, or is another file on another "
      "node. Leave data files alone while they are in use, and copy all of them to the nodes or none",
      path);
}

}  // namespace tutti::io
