#pragma once

#include <unistd.h>

#include <filesystem>
#include <string>

namespace tutti::test {

class ScratchFolder {
 public:
  ScratchFolder() { create_directories(path_); }
  ~ScratchFolder() {
    std::error_code ignored;
    remove_all(path_, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  [[nodiscard]] std::string file(const std::string& name) const { return path_ / name; }

 private:
  static std::string next_name() {
    static int count = 0;
    return "tutti-test-" + std::to_string(getpid()) + "-" + std::to_string(count++);
  }

  std::filesystem::path path_ = std::filesystem::temp_directory_path() / next_name();
};

}  // namespace tutti::test
