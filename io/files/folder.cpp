#include "io/files/folder.h"

#include <algorithm>
#include <array>
#include <set>

#include "io/files/file_list.h"
#include "io/files/unicode.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

namespace fs = std::filesystem;

bool is_litter(const std::string& name) {
  constexpr std::array kLitter{"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "icon\r", "lost+found"};
  return name.starts_with('.') || std::ranges::count(kLitter, lower_case(name)) > 0;
}

// `seen` keeps links from leading in circles, or to the same files twice.
void collect(const fs::path& root, const fs::path& relative, std::set<fs::path>& seen,
             std::vector<std::string>& files) {
  const FolderEntries entries = list_folder(root / relative);
  if (!seen.insert(fs::canonical(root / relative)).second) return;
  for (const std::string& file : entries.files) files.push_back(relative / file);
  for (const std::string& folder : entries.folders) collect(root, relative / folder, seen, files);
}

}  // namespace

FolderEntries list_folder(const fs::path& folder) {
  FolderEntries entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    std::string name = entry->path().filename();
    if (is_litter(name)) continue;
    std::error_code dangling;
    if (entry->is_directory(dangling)) {
      entries.folders.push_back(std::move(name));
    } else if (entry->is_regular_file(dangling) || dangling) {
      entries.files.push_back(std::move(name));  // whoever reads a broken link reports it
    }
  }
  if (error) reject("cannot read the folder '{}': {}. Check the path", folder.string(), error.message());
  std::ranges::sort(entries.files, naturally_before);
  std::ranges::sort(entries.folders, naturally_before);
  return entries;
}

std::vector<std::string> files_under(const fs::path& folder) {
  std::vector<std::string> files;
  std::set<fs::path> seen;
  collect(folder, {}, seen, files);
  return files;
}

}  // namespace tutti::io
