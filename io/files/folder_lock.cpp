#include "io/files/folder_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <utility>

#include "io/files/file.h"
#include "io/files/slurm_job.h"
#include "runtime/base/error.h"
#include "runtime/base/resources.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kBeat{1};
constexpr std::chrono::milliseconds kLook{100};
constexpr int kLooksForSilence = 60;

// A job that was killed a moment ago may still be on its way out.
constexpr int kLooksForLock = 20;

// In a claim, the count of its restarts follows this. Empty outside Slurm.
std::string slurm_job() {
  const SlurmJob job;
  return job.id.empty() ? "" : fmt::format("; job {} of {}, restart ", job.id, job.cluster);
}

bool is_of_earlier_start(const std::string& claim) {
  const std::string job = slurm_job();
  const std::size_t at = job.empty() ? std::string::npos : claim.find(job);
  return at != std::string::npos && std::strtoll(&claim[at + job.size()], nullptr, 10) < SlurmJob().restarts;
}

// Without unwinding, which would write more.
[[noreturn]] void end_at_once(const fs::path& folder) {
  const std::string message = fmt::format(
      "tutti: error: this job has lost the output folder '{}': another job has taken it, or its .lock was removed\n",
      folder.string());
  std::fputs(message.c_str(), stderr);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

void FolderLock::Descriptor::reset(int other) {
  if (number >= 0) close(number);
  number = other;
}

FolderLock::FolderLock(const fs::path& folder)
    : folder_(folder),
      path_(fs::absolute(folder / ".lock")),
      existing_(path_.parent_path()),
      host_(host_name()),
      holder_(fmt::format("{}, process {};", host_, getpid())),
      start_(slurm_job().empty() ? "" : slurm_job() + std::to_string(SlurmJob().restarts)) {
  for (std::error_code error; !fs::exists(existing_, error) && !error;) existing_ = existing_.parent_path();
  create_folder(folder);
  // A new file has no locks.
  const std::string earlier = read_claim();
  const bool evicts = is_of_earlier_start(earlier) && may_be_alive(earlier) && unlink(path_.c_str()) == 0;
  const bool locked = take_lock();
  const std::string claim = read_claim();
  if (!claim.empty() && (!claim.starts_with(host_ + ",") || (!locked && may_be_alive(claim)))) require_silence();
  was_abandoned_ = evicts || !claim.empty();
  beat(0);
  heart_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any alarm;
    std::unique_lock lock(mutex);
    for (unsigned count = 1; !alarm.wait_for(lock, stop, kBeat, [&] { return stop.stop_requested(); }); ++count) {
      if (is_lost()) end_at_once(folder_);
      beat(count);
    }
  });
  // Slurm cannot kill what runs on a node that it has lost, so that gets the time to notice.
  if (evicts) std::this_thread::sleep_for(kLook * kLooksForSilence);
}

FolderLock::~FolderLock() {
  heart_ = {};
  if (!is_lost()) unlink(path_.c_str());
  file_.reset(-1);
  for (fs::path folder = path_.parent_path(); folder != existing_ && rmdir(folder.c_str()) == 0;)
    folder = folder.parent_path();
}

bool FolderLock::is_held(const fs::path& folder) {
  const fs::path path = folder / ".lock";
  Descriptor file;
  file.reset(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.number < 0) return false;
  const bool is_free = flock(file.number, LOCK_SH | LOCK_NB) == 0;
  if (!is_free && errno == EWOULDBLOCK) return true;
  std::string holder;
  std::getline(std::ifstream(path), holder, ',');
  if (is_free && holder == host_name()) return false;
  std::error_code gone;
  const fs::file_time_type last_beat = fs::last_write_time(path, gone);
  return !gone && fs::file_time_type::clock::now() - last_beat < std::chrono::minutes(1);
}

bool FolderLock::may_be_alive(const std::string& claim) const {
  if (!claim.starts_with(host_ + ",")) return true;
  const auto process =
      static_cast<pid_t>(std::strtol(&claim[claim.find_last_of(' ', claim.find(';')) + 1], nullptr, 10));
  return kill(process, 0) == 0 || errno != ESRCH;
}

// A file that cannot be read for a moment is not lost.
bool FolderLock::is_lost() const {
  const std::string claim = read_claim();
  if (!claim.empty() && !claim.starts_with(holder_)) return true;
  struct stat held {};
  return fstat(file_.number, &held) == 0 ? held.st_nlink == 0 : errno == ESTALE;
}

// False if the file system has no locks.
bool FolderLock::take_lock() {
  for (int look = 0; look < kLooksForLock; ++look) {
    file_.reset(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (file_.number < 0) {
      reject("cannot write to the output folder '{}': {}. Choose a folder that you can write to", folder_.string(),
             last_system_error());
    }
    if (flock(file_.number, LOCK_EX | LOCK_NB) == 0) {
      // The last holder may have removed the file since it was opened here.
      struct stat held {};
      struct stat named {};
      if (fstat(file_.number, &held) == 0 && stat(path_.c_str(), &named) == 0 && held.st_ino == named.st_ino)
        return true;
    } else if (errno != EWOULDBLOCK) {
      return false;
    }
    std::this_thread::sleep_for(kLook);
  }
  if (read_claim().starts_with(host_ + ",")) refuse();
  refuse(fmt::format(". If that host has died and left its lock behind, remove '{}'", (folder_ / ".lock").string()));
}

void FolderLock::require_silence() const {
  const std::string first = read_claim();
  for (int look = 0; look < kLooksForSilence; ++look) {
    std::this_thread::sleep_for(kLook);
    if (read_claim() != first) refuse();
  }
}

void FolderLock::beat(unsigned count) const {
  std::array<char, 384> line{};
  char* end = fmt::format_to_n(line.data(), line.size(), "{} {:10}{}\n", holder_, count, start_).out;
  // Syncing sends it to a network file system's server. A failure will show in the run's other files.
  if (pwrite(file_.number, line.data(), end - line.data(), 0) > 0 && count > 0) fdatasync(file_.number);
}

// Opened anew, which makes NFS ask its server.
std::string FolderLock::read_claim() const {
  std::ifstream file(path_);
  std::string line;
  std::getline(file, line);
  return line;
}

void FolderLock::refuse(const std::string& last_resort) const {
  const std::string claim = read_claim();
  reject("another job is writing to the output folder '{}' (on {}). Wait for it to end, or use --set output=FOLDER{}",
         folder_.string(), claim.substr(0, claim.find(';')), last_resort);
}

}  // namespace tutti::io
