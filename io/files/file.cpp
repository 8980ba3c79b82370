#include "io/files/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {

namespace fs = std::filesystem;

namespace {

constexpr std::array kEndingSignals{SIGHUP, SIGINT, SIGTERM, SIGPIPE, SIGXFSZ};
std::atomic<const char*> doomed_path;

void remove_and_end(int number) {
  unlink(doomed_path.load());
  std::signal(number, SIG_DFL);
  std::raise(number);
}

// Leaves alone a signal that is ignored, as under nohup.
void replace_handlers(void (*from)(int), void (*to)(int)) {
  for (const int number : kEndingSignals) {
    struct sigaction present {};
    if (sigaction(number, nullptr, &present) == 0 && present.sa_handler == from) std::signal(number, to);
  }
}

// False, with errno set, if the file may not have reached the disk. NFS can report that as late as on closing.
bool store(const fs::path& path, int flags) {
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC);
  if (descriptor < 0) return false;
  const int error = fsync(descriptor) == 0 || errno == EINVAL || errno == ENOTSUP ? 0 : errno;
  const bool closed = close(descriptor) == 0;
  if (error != 0) errno = error;
  return closed && error == 0;
}

}  // namespace

void require_readable(const fs::path& path, std::string_view role) {
  if (access(path.c_str(), R_OK) != 0) {
    const std::string cause = last_system_error();
    const std::string hint = path.is_relative() ? ", which starts from " + fs::current_path().string() : "";
    reject("cannot read the {} '{}': {}. Check the path{}", role, path.string(), cause, hint);
  }
  if (fs::is_directory(path)) reject("the {} '{}' is a folder; name a file", role, path.string());
}

void create_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) reject("cannot create the folder '{}': {}. Choose another place", path.string(), error.message());
}

OutputFile::OutputFile(fs::path path, Mode mode)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), mode == Mode::append ? "abe" : "wbe")) {
  if (!file_)
    reject("cannot create '{}': {}. Choose a folder that you can write to", path_.string(), last_system_error());
}

void OutputFile::write(const void* data, std::size_t bytes) {
  if (std::fwrite(data, 1, bytes, file_.get()) != bytes)
    fail("cannot write '{}': {}", path_.string(), last_system_error());
}

void OutputFile::flush() {
  if (std::fflush(file_.get()) != 0) fail("cannot write '{}': {}", path_.string(), last_system_error());
}

void OutputFile::sync() {
  flush();
  if (fdatasync(fileno(file_.get())) != 0 && errno != EINVAL)
    fail("cannot write '{}': {}", path_.string(), last_system_error());
}

PendingFile::PendingFile(fs::path destination)
    : destination_(std::move(destination)), temporary_(fmt::format("{}.{}.partial", destination_.string(), getpid())) {}

PendingFile::~PendingFile() {
  std::error_code ignored;
  fs::remove(temporary_, ignored);
}

void PendingFile::commit(bool replace) {
  const auto check = [&](bool succeeded) {
    if (!succeeded) fail("cannot write '{}': {}", destination_.string(), last_system_error());
  };
  check(store(temporary_, O_WRONLY));
  // Unlike a rename, a link never replaces. A file system without links gets the rename.
  if (replace || link(temporary_.c_str(), destination_.c_str()) != 0) {
    if (!replace && (errno == EEXIST || fs::exists(destination_))) {
      reject("'{}' has appeared in the meantime, and was kept. Name another file", destination_.string());
    }
    check(std::rename(temporary_.c_str(), destination_.c_str()) == 0);
  }
  // The new name must outlast a power cut, since the caller may now remove what the file succeeds.
  check(store(destination_.parent_path() / ".", O_RDONLY) || errno == EACCES);
}

void write_whole_file(const fs::path& path, std::string_view text, bool replace) {
  PendingFile pending(path);
  OutputFile file(pending.path());
  file.write(text);
  file.flush();
  pending.commit(replace);
}

RemoveOnSignal::RemoveOnSignal(const fs::path& path) : path_(path) {
  doomed_path = path_.c_str();
  replace_handlers(SIG_DFL, remove_and_end);
}

RemoveOnSignal::~RemoveOnSignal() { replace_handlers(remove_and_end, SIG_DFL); }

}  // namespace tutti::io
