#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's

namespace tutti::io {

// Bytes that are read once, from first to last.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  // Gives fewer than `bytes` only at the end.
  virtual std::size_t read(void* destination, std::size_t bytes) = 0;

  // For messages, with its quotes.
  [[nodiscard]] virtual std::string label() const = 0;

  // Rejects a source that ends first.
  void read_exactly(void* destination, std::size_t bytes);
};

// A file or a pipe, gzipped or plain.
class InputFile : public ByteSource {
 public:
  // `role` says what the file is for: "IDX file".
  InputFile(std::string path, std::string_view role);

  std::size_t read(void* destination, std::size_t bytes) override;
  [[nodiscard]] std::string label() const override { return "'" + path_ + "'"; }

  // From 0 to 1. A pipe stays at 0.
  [[nodiscard]] double fraction_read() const;

 private:
  struct Closer {
    void operator()(gzFile_s* file) const;
  };

  std::string path_;
  std::unique_ptr<gzFile_s, Closer> file_;
  std::size_t size_ = 0;
};

// Rejects a pipe, for a reader that makes more than one pass or jumps about.
void require_regular_file(const std::string& path, std::string_view role);

}  // namespace tutti::io
