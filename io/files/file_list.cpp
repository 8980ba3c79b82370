#include "io/files/file_list.h"

#include <glob.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <memory>

#include "io/files/file.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDigits = "0123456789";

// Takes a run of digits off the front, and gives it without leading zeros.
std::string_view take_number(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of(kDigits));
  text.remove_prefix(digits.size());
  return digits.substr(std::min(digits.find_first_not_of('0'), digits.size()));
}

int compare_naturally(std::string_view a, std::string_view b) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  while (!a.empty() && !b.empty()) {
    if (is_digit(a[0]) && is_digit(b[0])) {
      const std::string_view first = take_number(a);
      const std::string_view second = take_number(b);
      if (first.size() != second.size()) return first.size() < second.size() ? -1 : 1;
      if (first != second) return first.compare(second);
    } else if (a[0] == b[0]) {
      a.remove_prefix(1);
      b.remove_prefix(1);
    } else {
      break;
    }
  }
  return a.compare(b);
}

// A name that exists is taken as it is, whatever characters it holds.
std::vector<std::string> matches_of(const std::string& pattern) {
  if (std::error_code absent; fs::exists(pattern, absent)) return {pattern};
  glob_t found{};
  const std::unique_ptr<glob_t, decltype(&globfree)> owner(&found, globfree);
  // A folder that cannot be listed must not look empty. One that is barred is passed over, as by a shell.
  const auto is_fatal = [](const char* /*folder*/, int error) -> int {
    return error != ENOENT && error != ENOTDIR && error != EACCES && error != ELOOP && error != ENAMETOOLONG;
  };
  const int status = glob(pattern.c_str(), GLOB_NOSORT, is_fatal, &found);
  if (status == GLOB_ABORTED) fail("cannot list a folder of '{}'. Try again once it can be read", pattern);
  if (status != 0) return {};
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  std::ranges::sort(paths, naturally_before);
  return paths;
}

void add_listed(const std::string& list, std::vector<std::string>& files) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  constexpr std::string_view kBlank = " \t\r";
  require_readable(list, "list of data files");
  std::ifstream input(list, std::ios::binary);
  const std::size_t before = files.size();
  std::array<char, 4096> letters{};
  std::int64_t number = 1;
  for (; input.getline(letters.data(), letters.size()); ++number) {
    std::string_view line(letters.data(), input.gcount() - (input.eof() ? 0 : 1));
    if (line.find('\0') != std::string_view::npos) break;
    if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
    line.remove_prefix(std::min(line.find_first_not_of(kBlank), line.size()));
    line = line.substr(0, line.find_last_not_of(kBlank) + 1);
    if (line.empty()) continue;
    std::vector<std::string> paths = matches_of(std::string(line));
    if (paths.empty()) paths = matches_of(fs::path(list).parent_path() / line);
    if (paths.empty()) reject("'{}', line {}: there is no file '{}', here or beside the list", list, number, line);
    files.insert(files.end(), paths.begin(), paths.end());
  }
  if (!input.eof() || !input.fail()) {
    reject("'{}', line {}: this is not a path. Save the list as UTF-8, with one file on each line", list, number);
  }
  if (files.size() == before) reject("'{}' lists no files. Write one on each line", list);
}

}  // namespace

bool naturally_before(std::string_view a, std::string_view b) {
  const int order = compare_naturally(a, b);
  return order != 0 ? order < 0 : a < b;
}

std::vector<std::string> expand_files(const std::vector<std::string>& entries) {
  std::vector<std::string> files;
  for (const std::string& entry : entries) {
    const std::vector<std::string> paths = matches_of(entry);
    if (paths.empty() && entry.find_first_of("*?[") != std::string::npos) {
      reject("no data file matches '{}'. Check the pattern; a relative one starts from {}", entry,
             fs::current_path().string());
    }
    if (paths.empty()) require_readable(entry, "data file");
    for (const std::string& path : paths) {
      if (path.ends_with(".txt")) {
        add_listed(path, files);
      } else {
        files.push_back(path);
      }
    }
  }
  return files;
}

}  // namespace tutti::io
