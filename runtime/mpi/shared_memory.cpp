#include "runtime/mpi/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "runtime/base/range.h"
#include "runtime/base/resources.h"

namespace tutti {
namespace {

constexpr std::size_t kSmallestPage = 4096;

// MADV_COLLAPSE, since Linux 6.1. Unlike MADV_HUGEPAGE it needs no setting that distributions leave off.
constexpr int kCollapse = 25;

std::size_t padded(std::size_t bytes) { return round_up(bytes + 1, bytes < kHugePage ? kSmallestPage : kHugePage); }

void touch(const volatile std::byte* memory, Range bytes, std::int64_t step) {
  for (std::int64_t offset = bytes.begin; offset < bytes.end; offset += step)
    [[maybe_unused]] const std::byte touched = memory[offset];
}

// A signal makes the kernel undo the whole call, so a call takes no more than a huge page.
bool take_room(std::FILE* file, std::int64_t offset, std::int64_t bytes) {
  int error = EINTR;
  while (error == EINTR) error = posix_fallocate(fileno(file), offset, bytes);
  return error == 0;
}

}  // namespace

SharedMemoryName::SharedMemoryName(std::size_t bytes) {
  constexpr std::size_t kLeftForMpi = std::size_t{16} << 20U;
  const char* folder = std::getenv("OMPI_MCA_osc_sm_backing_directory");  // where a site wants such files
  if (folder == nullptr) folder = "/dev/shm";
  struct statvfs space {};
  if (statvfs(folder, &space) != 0 || space.f_bavail * space.f_frsize < padded(bytes) + kLeftForMpi) return;
  std::string path = std::string(folder) + "/tutti-XXXXXX";
  const int file = mkostemp(path.data(), O_CLOEXEC);
  if (file < 0) return;
  close(file);
  path_ = std::move(path);
}

SharedMemoryName::~SharedMemoryName() {
  if (!path_.empty()) unlink(path_.c_str());
}

void SharedMemory::Unmap::operator()(void* start) const { munmap(start, bytes); }

SharedMemory::SharedMemory(const std::string& path, std::size_t bytes)
    : bytes_(padded(bytes)), addresses_(nullptr, {bytes_ + kHugePage}) {
  std::size_t room = addresses_.get_deleter().bytes;
  void* start = mmap(nullptr, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return;
  addresses_.reset(start);
  std::align(kHugePage, bytes_, start, room);
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW);
  if (file < 0) return;
  file_.reset(fdopen(file, "r+"));
  if (file_ && ftruncate(file, static_cast<off_t>(bytes_)) == 0 &&
      mmap(start, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == start) {
    data_ = static_cast<std::byte*>(start);
  }
}

bool SharedMemory::reserve(int part, int parts) {
  const auto file = std::move(file_);
  const Range own = blocked_share_of(static_cast<std::int64_t>(bytes_), kHugePage, part, parts);
  bool has_room = true;
  for_each_piece(own, kHugePage, [&](Range page) {
    // The kernel collapses no range that is empty, and copies all that a range holds. So one small page comes first.
    has_room = has_room && take_room(file.get(), page.begin, kSmallestPage);
    if (!has_room) return;
    touch(data_, page, kHugePage);
    madvise(data_ + page.begin, static_cast<std::size_t>(page.size()), kCollapse);
    has_room = take_room(file.get(), page.begin, page.size());
    if (has_room) touch(data_, page, kSmallestPage);
  });
  return has_room;
}

void SharedMemory::map_pages() const {
  const Range all{0, static_cast<std::int64_t>(bytes_)};
  touch(data_, all, kHugePage);
  madvise(data_, bytes_, kCollapse);
  touch(data_, all, kSmallestPage);
}

}  // namespace tutti
