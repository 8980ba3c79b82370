#include "io/formats/arrays/plain_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "runtime/base/text.h"

namespace tutti::io {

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

std::uint64_t identity_of(const char* path, std::span<const std::byte> place) {
  struct stat file {};
  if (stat(path, &file) != 0) return 0;
  return stable_hash(fmt::format("{} {} {}", file.st_dev, file.st_ino,
                                 std::string_view(reinterpret_cast<const char*>(place.data()), place.size())));
}

}  // namespace tutti::io
