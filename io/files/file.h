#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace tutti::io {

// Rejects a path that is missing, unreadable or a folder. `role` says what the file is for: "run file".
void require_readable(const std::filesystem::path& path, std::string_view role);

// With its parents. It may exist already.
void create_folder(const std::filesystem::path& path);

// A buffered file whose every failure, such as a full disk, is an error that names it.
class OutputFile {
 public:
  enum class Mode : std::uint8_t { replace, append };

  explicit OutputFile(std::filesystem::path path, Mode mode = Mode::replace);

  void write(const void* data, std::size_t bytes);
  void write(std::string_view text) { write(text.data(), text.size()); }
  void flush();
  void sync();  // flushes, and waits for the disk

 private:
  struct Closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, Closer> file_;
};

// A file that appears under its name only when it is complete, and leaves nothing behind otherwise.
class PendingFile {
 public:
  explicit PendingFile(std::filesystem::path destination);
  ~PendingFile();
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;

  // Where to write.
  [[nodiscard]] const std::filesystem::path& path() const { return temporary_; }

  // Without `replace`, rejects a destination that has appeared in the meantime.
  void commit(bool replace = true);

 private:
  std::filesystem::path destination_;
  std::filesystem::path temporary_;
};

// Through a PendingFile, whose commit() takes `replace`.
void write_whole_file(const std::filesystem::path& path, std::string_view text, bool replace = true);

// While it lives, a signal that ends the process, such as Ctrl-C's, removes the file first. One at a time.
class RemoveOnSignal {
 public:
  explicit RemoveOnSignal(const std::filesystem::path& path);
  ~RemoveOnSignal();
  RemoveOnSignal(const RemoveOnSignal&) = delete;
  RemoveOnSignal& operator=(const RemoveOnSignal&) = delete;

 private:
  std::string path_;
};

}  // namespace tutti::io
