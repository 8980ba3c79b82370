#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

namespace tutti::io {

// Why some stored values cannot be read. Whoever knows the dataset and the rows makes a message of it.
class Unreadable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A file that is read by offset.
class PlainFile {
 public:
  PlainFile() = default;
  // Empty, with errno set, if it cannot be opened.
  explicit PlainFile(const char* path);
  PlainFile(PlainFile&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  PlainFile& operator=(PlainFile&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~PlainFile();

  explicit operator bool() const { return descriptor_ >= 0; }

  // These throw Unreadable.
  [[nodiscard]] struct stat status() const;
  void read(std::int64_t offset, std::span<std::byte> destination) const;

 private:
  int descriptor_ = -1;
};

// Equal for all the paths that lead to one place in a file or a folder, on all the nodes that share it. 0 if it cannot
// be told.
std::uint64_t identity_of(const char* path, std::span<const std::byte> place);

// There, each node may number the files in the order in which it meets them, so that identities and stamps mean nothing
// on another.
bool is_on_fuse(const std::string& path);

// Changes when a file is written to, replaced or removed, and is equal on all the nodes that share the file. 0 if the
// file system does not say.
std::uint64_t stamp_of(const std::string& path);

// Rejects a file that no longer has this stamp, unless that is 0. Allocates nothing otherwise.
void require_stamp(const std::string& path, std::uint64_t stamp);

// An unsigned number of up to eight bytes.
inline std::uint64_t big_endian(std::span<const std::byte> bytes) {
  std::uint64_t number = 0;
  for (const std::byte each : bytes) number = number << 8U | std::to_integer<std::uint64_t>(each);
  return number;
}

inline std::uint64_t little_endian(std::span<const std::byte> bytes) {
  std::uint64_t number = 0;
  for (std::size_t i = bytes.size(); i-- > 0;) number = number << 8U | std::to_integer<std::uint64_t>(bytes[i]);
  return number;
}

}  // namespace tutti::io
