#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <utility>

namespace tutti::io::hdf5 {

// Hold one around all HDF5 calls: not every build of the library is thread-safe. It also silences the library's own
// error printing, which is set for each thread.
class Lock {
 public:
  Lock();

 private:
  std::lock_guard<std::recursive_mutex> guard_;
};

// Owns an identifier of any kind. A failed call gives an empty one.
class Handle {
 public:
  explicit Handle(std::int64_t id = -1) : id_(id) {}
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, -1)) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle();

  [[nodiscard]] std::int64_t get() const { return id_; }
  explicit operator bool() const { return id_ >= 0; }

 private:
  std::int64_t id_;
};

// The root cause of the last call's failure. Any further call clears it.
std::string last_error();

// File access without locks, which many cluster file systems lack.
Handle lock_free_access();

// For writing. No data waits in the library for a dataset to be closed: if closing one fails, as on a full disk, HDF5
// 1.14 crashes in closing the file.
Handle unbuffered_access();

// Read-only. Rejects anything but a whole HDF5 file.
Handle open_file(const std::string& path);

std::string version();

}  // namespace tutti::io::hdf5
