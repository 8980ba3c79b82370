#pragma once

#include <cstddef>
#include <cstdio>
#include <memory>
#include <string>

namespace tutti {

// A name under which processes meet. It is gone when this is, and the memory when the last of them has let go.
class SharedMemoryName {
 public:
  // Its path is empty if the node has no room for so many bytes.
  explicit SharedMemoryName(std::size_t bytes);
  ~SharedMemoryName();
  SharedMemoryName(const SharedMemoryName&) = delete;
  SharedMemoryName& operator=(const SharedMemoryName&) = delete;

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// Zeroed memory that several processes map. Unlike an MPI window it is aligned for huge pages, without which a large
// table's rows cost a page walk each.
class SharedMemory {
 public:
  // data() is null if that fails.
  SharedMemory(const std::string& path, std::size_t bytes);

  [[nodiscard]] std::byte* data() const { return data_; }

  // Takes the room for a part of the pages, which then lie at this thread's socket. False if there is none: another job
  // may have been faster. Until all parts are reserved, using the memory may raise SIGBUS.
  [[nodiscard]] bool reserve(int part, int parts);

  // Now, instead of during thousands of steps.
  void map_pages() const;

 private:
  struct Unmap {
    std::size_t bytes;
    void operator()(void* start) const;
  };

  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  std::size_t bytes_;
  std::unique_ptr<std::FILE, Close> file_;  // until reserve()
  std::unique_ptr<void, Unmap> addresses_;
  std::byte* data_ = nullptr;
};

}  // namespace tutti
