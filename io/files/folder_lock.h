#pragma once

#include <filesystem>
#include <string>
#include <thread>

namespace tutti::io {

// Keeps a second job out of a folder, and holds nothing once its own job is dead.
//
// It is a lock on a file. Cluster file systems may lack locks or keep them within one host, so the holder also rewrites
// the file every second, and a job that cannot trust the lock watches for that.
//
// A lock can also outlive its host, as on NFS. That looks just like a job that is suspended, so only a restart of the
// same Slurm job takes the folder from a holder. A holder that finds its file gone or taken ends its process.
class FolderLock {
 public:
  // Creates the folder. Rejects one that a live job holds.
  explicit FolderLock(const std::filesystem::path& folder);

  // Removes the folders that it created, if they are still empty.
  ~FolderLock();
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

  // Whether a live job holds the folder. Changes nothing and never waits, so one that died on another host within the
  // last minute still counts.
  static bool is_held(const std::filesystem::path& folder);

  // Whether the last job here died with the folder in its hands.
  [[nodiscard]] bool was_abandoned() const { return was_abandoned_; }

 private:
  struct Descriptor {
    int number = -1;

    Descriptor() = default;
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor() { reset(-1); }
    void reset(int other);
  };

  [[nodiscard]] bool may_be_alive(const std::string& claim) const;
  [[nodiscard]] bool is_lost() const;
  bool take_lock();
  void require_silence() const;
  void beat(unsigned count) const;
  [[nodiscard]] std::string read_claim() const;
  [[noreturn]] void refuse(const std::string& last_resort = {}) const;

  std::filesystem::path folder_;    // as the user wrote it
  std::filesystem::path path_;      // absolute, since a program that uses the library may change its directory
  std::filesystem::path existing_;  // the deepest folder that was there before
  std::string host_;
  std::string holder_;  // how this job's claims start
  std::string start_;   // and end
  bool was_abandoned_ = false;
  Descriptor file_;
  std::jthread heart_;
};

}  // namespace tutti::io
