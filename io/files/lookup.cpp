#include "io/files/lookup.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>

namespace tutti::io {
namespace {

namespace fs = std::filesystem;

void require_answer(const fs::path& path, std::error_code error) {
  if (!error || error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory) return;
  throw SystemFailure(
      fmt::format("cannot read '{}': {}. Try again once it can be read", path.string(), error.message()));
}

struct Closer {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

}  // namespace

bool is_there(const fs::path& path) {
  return with_retries([&] {
    std::error_code error;
    const fs::file_status status = fs::symlink_status(path, error);
    require_answer(path, error);
    return fs::exists(status);
  });
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  return with_retries([&] {
    std::vector<fs::path> paths;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
      paths.push_back(entry->path());
    }
    require_answer(folder, error);
    std::ranges::sort(paths);
    return paths;
  });
}

std::optional<std::string> text_of(const fs::path& path, std::size_t most) {
  return with_retries([&]() -> std::optional<std::string> {
    std::error_code error;
    const bool is_file = fs::is_regular_file(path, error);
    require_answer(path, error);
    if (!is_file) return std::nullopt;
    const std::unique_ptr<std::FILE, Closer> file(std::fopen(path.c_str(), "rbe"));
    std::string text;
    for (std::array<char, 4096> block{}; text.size() < most;) {
      const std::size_t wanted = std::min(block.size(), most - text.size());
      const std::size_t count = file ? std::fread(block.data(), 1, wanted, file.get()) : 0;
      if (!file || std::ferror(file.get()) != 0) {
        require_answer(path, {errno, std::generic_category()});
        return std::nullopt;
      }
      text.append(block.data(), count);
      if (count < wanted) break;
    }
    return text;
  });
}

}  // namespace tutti::io
