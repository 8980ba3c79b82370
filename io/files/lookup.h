#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

// Questions to a file system that may fail now and then, as a cluster's does. A failure is never taken for "not there".
namespace tutti::io {

// The system could not do it, which says nothing about the file.
class SystemFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Lets a SystemFailure through only if it lasts for some seconds.
template <class Work>
auto with_retries(Work work) {
  for (const int milliseconds : {50, 500, 2000}) {
    try {
      return work();
    } catch (const SystemFailure&) {
      std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    }
  }
  return work();
}

// A broken link counts.
bool is_there(const std::filesystem::path& path);

// Sorted. None if there is no such folder.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);

// A file's first bytes, or all. Nothing if there is no regular file.
std::optional<std::string> text_of(const std::filesystem::path& path, std::size_t most = std::string::npos);

}  // namespace tutti::io
