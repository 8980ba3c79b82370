#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/files/input_file.h"

struct zip;

namespace tutti::io {

class ZipArchive {
 public:
  // By its first bytes. A pipe is none.
  static bool is_archive(const std::string& path);

  explicit ZipArchive(std::string path);

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

  // The member lives no longer than the archive.
  [[nodiscard]] std::unique_ptr<ByteSource> open(std::size_t index) const;

 private:
  struct Closer {
    void operator()(zip* archive) const;
  };

  std::string path_;
  std::unique_ptr<zip, Closer> archive_;
  std::vector<std::string> names_;
};

}  // namespace tutti::io
