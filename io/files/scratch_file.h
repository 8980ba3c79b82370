#pragma once

#include <cstddef>
#include <filesystem>

namespace tutti::io {

// Room on disk that has no name, and so is given back however the process ends.
class ScratchFile {
 public:
  explicit ScratchFile(std::filesystem::path folder);
  ~ScratchFile();
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;

  void append(const std::byte* data, std::size_t bytes);
  void read(std::size_t offset, std::byte* destination, std::size_t bytes) const;

 private:
  std::filesystem::path folder_;
  int descriptor_;
};

}  // namespace tutti::io
